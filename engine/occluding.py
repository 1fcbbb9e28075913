"""An occlusion experiment from a job's options, for `occlusion`, `compare` and `scenes`."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from ..errors import OptionError
from .feedback import Feedback
from .methods import fills
from .methods.effects import Effects, Experiment
from .methods.regions import Regions, Squares, Superpixels
from .methods.statistics import band_statistics
from .study import NothingToExplain, Study

DEFAULT_SIZE = 32
RANDOM_FILLS = ("local-sample", "patch", "shuffle")


class Setting(NamedTuple):
    shape: str
    size: int
    stride: int
    fill: str

    def __str__(self) -> str:
        step = f"/{self.stride}" if self.shape == "square" else ""
        return f"{self.shape} {self.size}{step}, {self.fill}"


def default_size(study: Study) -> int:
    """For detections, a third of their length, in steps of 8 px where they are large enough."""
    if study.model.task != "detection" or not len(study.detections):
        return DEFAULT_SIZE
    third = float(np.median(study.detections.lengths())) / 3
    return round(third / 8) * 8 if third > 12 else max(round(third / 2) * 2, 2)


def regions_for(study: Study, setting: Setting) -> Regions:
    if setting.shape == "square":
        return Squares(study.scene.window, setting.size, setting.stride)
    return Superpixels(study.scene, setting.size, study.network.statistics.std, study.scratch)


def per_band(study: Study, option: str) -> np.ndarray:
    values, bands = study.options[option] or [], study.scene.bands
    if len(values) not in (1, bands):
        flag = "--" + option.replace("_", "-")
        raise OptionError(
            f"The model takes {bands} bands: give {flag} one value, or one for each band."
        )
    return np.broadcast_to(np.array(values, np.float32), bands)


def _fill(study: Study, setting: Setting) -> fills.Fill | np.ndarray:
    if setting.fill == "constant":
        return per_band(study, "fill_value")
    if setting.fill == "minimum":
        return study.network.statistics.minimum
    if setting.fill == "class-mean":
        return _class_mean(study)
    if setting.fill == "inpaint":
        from .inpainting import InpaintFill, open_inpainter

        return InpaintFill(open_inpainter(study.options, study.network), study.options["prompt"])
    if setting.fill == "local-sample":
        return partial(fills.local_sample, max(setting.size // 2, 1))
    return partial(fills.patch, study.donors) if setting.fill == "patch" else fills.shuffle


def _class_mean(study: Study) -> np.ndarray:
    chosen = study.class_named(study.options.get("fill_class"))
    if chosen is None:
        found = band_statistics(study.scene, lambda window: ~study.positive(window))
    elif study.model.task == "detection":
        found = band_statistics(
            study.scene, study.all_detections[study.all_detections.classes == chosen].mask
        )
    else:
        found = band_statistics(study.scene, partial(study.prediction.class_mask, chosen))
    if not found.count:
        what = f"anything but {study.class_name}" if chosen is None else study.options["fill_class"]
        raise NothingToExplain(
            f"No pixel is predicted as {what}, so there is no class mean: choose another fill."
        )
    return found.mean


def occlude(study: Study, regions: Regions, setting: Setting, feedback: Feedback) -> Effects:
    options, target = study.options, study.target
    repeats = options.get("repeats", 1) if setting.fill in RANDOM_FILLS else 1
    perturbation = fills.Occlusion(_fill(study, setting), repeats, options["seed"])
    if isinstance(perturbation.fill, np.ndarray):
        study.job.record["fill_values"] = perturbation.fill
    skip_region = study.model.task == "segmentation" and not options.get("keep_region")
    effects = Experiment(target, regions, perturbation, options["mode"], skip_region).run(
        study.tasks, feedback
    )
    study.job.record |= effects.record
    return effects
