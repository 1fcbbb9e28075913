"""A model and a scene as a job's options describe them, with the prediction and the target."""

from __future__ import annotations

import dataclasses
import json
import shutil
import tempfile
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from ..catalog.common import CARD_FIELDS
from ..errors import InputError, ModelError, OptionError
from ..models.card import Card
from ..models.card_sources import card_beside
from ..models.loading import load_model, model_path
from ..models.model import Model
from ..window import Window
from .feedback import Feedback
from .io.overlays import Overlay, VectorOverlay, open_overlay
from .io.rasters import rasters_in
from .io.reading import open_rasters, read_for_model
from .job import Job
from .methods.detection import Detections, detect
from .methods.prediction import Prediction, predict
from .methods.scene import BLOCK, Layer, Reader, Scene
from .methods.targets import AreaTarget, DetectionTarget, Target
from .methods.tasks import Tasks
from .methods.tiling import TiledModel

CLICK_REACH = 1024  # how far from a point its patch of the class is followed, in pixels


class NothingToExplain(Exception):
    """No error: the job says so, writes empty outputs, and lets a batch go on."""


def card_overrides(options: dict[str, Any]) -> Card:
    fields = {field.name.removeprefix("model_"): options.get(field.name) for field in CARD_FIELDS}
    return Card(**{**fields, "resolution": fields["resolution"] or None})


def open_model(job: Job, raster_shape: tuple[int, int, int] | None = None) -> Model:
    options, path = job.options, model_path(job.options["model"])
    card = Path(options["card"]) if options["card"] else path and card_beside(path)
    files = [file for file in (path, card) if file]
    job.staging.protect(files)
    overrides = card_overrides(options)
    if path and path.suffix == ".onnx" and all(file.is_file() for file in files):
        # Weights files lie beside the model, under names that start like its own.
        related = sorted(
            {*files, *(f for f in path.parent.iterdir() if f.name.startswith(path.name))}
        )
        state = [
            (str(file.resolve()), file.stat().st_ctime_ns, file.stat().st_mtime_ns)
            for file in related
        ]
        key = json.dumps([state, overrides.stated(), options["device"]])
        if key not in _warm:
            _warm.clear()
            _warm[key] = load_model(path, options["device"], card, overrides, raster_shape)
        model = _warm[key]
    else:
        model = load_model(options["model"], options["device"], card, overrides, raster_shape)
    source = " and ".join(model.card_sources) or "probing it, as it has no card"
    gives = f", gives {model.card.activation}" if model.card.activation else ""
    job.log(
        f"Model {model.card.name} ({model.task}{gives}; known from {source}) runs in "
        f"{model.backend.runtime} on device {model.backend.device}."
    )
    if len(model.backend.output_names) > 1:
        job.log(
            f"Of the model's outputs, {model.backend.output_names[model.output_index]} is used."
        )
    job.record["model"] = {
        "sha256": model.backend.sha256,
        **model.card.to_json(),
        "task": model.task,
    }
    job.record["device"] = model.backend.device
    return model


_warm: dict[str, Model] = {}  # the last model, for an engine that serves many jobs


class Study:
    """`raster` replaces the job's input, and `window` narrows it to some of its pixels."""

    def __init__(
        self,
        job: Job,
        feedback: Feedback,
        raster: Any = None,
        model: Model | None = None,
        window: Window | None = None,
    ) -> None:
        self.job, self.options, self.feedback = job, job.options, feedback
        if raster and self.options["stack"] and len(rasters_in(self.options["input"])) > 1:
            raise OptionError(
                "More bands belong to one raster: merge each raster's bands into a VRT."
            )
        files = open_rasters(
            [raster or self.options["input"], *(self.options["stack"] or [])],
            self.options["nodata"],
        )
        self.name, self._whole = files[0].name, files[0].grid
        bands = sum(not band.is_alpha for file in files for band in file.bands)
        self.model = model or open_model(job, (bands, *self._whole.shape))
        card = self.model.card
        self._card = (
            dataclasses.replace(card, resolution=None) if self.options["resolution"] == 0 else card
        )
        log = job.log if model is None else lambda _: None  # many scenes would flood the log
        self.reading = read_for_model(
            files, self.model.channels, self._card, self.options, log, window
        )
        self.scene, self.grid = self.reading.scene, self.reading.grid
        self.network = TiledModel(self.model, self.scene)
        scaling = {"divisor": self.network.divisor, "mean": card.mean, "std": card.std}
        steps = [
            f"{name} {'/'.join(f'{number:.4g}' for number in np.ravel(value))}"
            for name, value in scaling.items()
            if value is not None and value != 1
        ]
        log(f"Pixels are scaled with {', '.join(steps)}." if steps else "Pixels are not scaled.")
        job.record.setdefault("preprocessing", {**self.reading.record, **scaling})
        self._files = [path for file in files for path in file.dataset.files or [file.path]]
        job.staging.protect(self._files)
        self._area = self.overlay(self.options["area"]) if self.options.get("area") else None
        if self._area and not any(
            self._in_area(part).any() for part in self.scene.window.blocks(BLOCK)
        ):
            raise InputError(
                "The area covers no pixel of the raster: check its position and its CRS."
            )
        self.donors = [self.read_other(source) for source in self.options.get("patch_source") or []]
        self._named_class = self.class_named(self.options.get("class"))
        identity = json.dumps([self.model.backend.sha256, card.stated()])
        from_file = model_path(self.options["model"]) is not None
        self._identity = identity if from_file else None
        self._one_of_many = raster is not None
        self.scratch = Path(tempfile.mkdtemp(dir=job.staging.scratch))

    def __enter__(self) -> Study:
        return self

    def __exit__(self, *failure: object) -> None:
        """For jobs with many scenes, whose scratch files would otherwise pile up."""
        shutil.rmtree(self.scratch, ignore_errors=True)

    @cached_property
    def tasks(self) -> Tasks:
        """Made on first use, when every input that the results depend on has been opened."""
        files, shapes = self._files, None
        if isinstance(self._area, VectorOverlay):
            files, shapes = [f for f in files if f not in self._area.files], self._area.digest()
        folder = self.job.checkpoints(files, self._identity, shapes)
        return self.job.tasks(folder, self._one_of_many)

    def overlay(self, source: Any) -> Overlay:
        overlay = open_overlay(source, self.grid, self._whole)
        self.job.staging.protect(overlay.files)
        self._files += overlay.files
        return overlay

    def read_other(self, source: Any) -> Scene:
        """Another raster, in the same bands, units and resolution as the scene."""
        files = open_rasters([source], self.options["nodata"])
        self.job.staging.protect(files[0].dataset.files)
        self._files += files[0].dataset.files
        options = {**self.options, "extent": None}
        return read_for_model(files, self.model.channels, self._card, options, lambda _: None).scene

    def require(self, detector: bool) -> None:
        if (self.model.task == "detection") != detector:
            cure = "choose a detector, such as seals" if detector else "run detect instead"
            raise ModelError(f"{self.job.name} cannot use a {self.model.task} model: {cure}.")

    def class_named(self, name: str | None) -> int | None:
        if name is None:
            return None
        classes = [known.lower() for known in self.model.classes]
        if name.lower() in classes:
            return classes.index(name.lower())
        if name.isdecimal() and (int(name) < len(classes) or not classes):
            return int(name)
        listed = ", ".join(
            f"{index} ({known})" for index, known in enumerate(self.model.classes[:20])
        )
        raise OptionError(f"The model has no class {name!r}: choose from {listed or 'numbers'}.")

    def _in_area(self, window: Window) -> np.ndarray:
        return self._area.read(window) > 0 if self._area else np.ones(window.shape, bool)

    @cached_property
    def prediction(self) -> Prediction:
        return predict(self.network, self.scratch, self.tasks, self.feedback)

    @cached_property
    def all_detections(self) -> Detections:
        """With an area, those of the tiles that touch it."""

        def wanted(window: Window) -> bool:
            return bool(self._in_area(window.grow(128).clip(self.scene.window)).any())

        return detect(self.network, self.options["confidence"], self.tasks, self.feedback, wanted)

    @cached_property
    def chosen(self) -> np.ndarray:
        """Which of all detections are of the chosen class and touch the area."""
        found = self.all_detections
        chosen = np.array([self._in_area(box).any() for box in found.windows()], bool)
        return (
            chosen if self._named_class is None else chosen & (found.classes == self._named_class)
        )

    @cached_property
    def detections(self) -> Detections:
        return self.all_detections[self.chosen]

    @cached_property
    def class_id(self) -> int:
        named = (
            self.class_named(self.model.card.target)
            if self._named_class is None
            else self._named_class
        )
        if named is not None or self.model.task == "regression":
            return named or 0
        counts = self.prediction.counts
        if self.model.task == "classification":
            return int(counts.argmax())
        return int(counts[1:].argmax()) + 1

    @property
    def class_name(self) -> str:
        return (
            "the detections"
            if self.model.task == "detection"
            else self.model.classes[self.class_id]
        )

    def positive(self, window: Window) -> np.ndarray:
        """The pixels predicted as the class, or inside a detection."""
        if self.model.task == "detection":
            return self.all_detections.mask(window)
        if self.model.task == "segmentation":
            return self.prediction.class_mask(self.class_id, window)
        return np.zeros(window.shape, bool)

    @cached_property
    def target(self) -> Target:
        if self.model.task == "detection":
            if not len(self.detections):
                raise NothingToExplain("Nothing was detected, so there is nothing to explain.")
            return DetectionTarget(self.network, self.detections)
        if not self.prediction.counts.any():
            raise NothingToExplain("The raster holds only nodata, so there is nothing to explain.")
        layer = Layer(self.scratch / "area", 1, self.grid.shape, bool)
        read, pixels = self._attribution_area(), 0
        for window in self.scene.window.blocks(BLOCK):
            area = read(window) & self.prediction.valid(window)
            pixels += int(area.sum())
            layer.write(window, area[None])
        if not pixels:
            where = " in the chosen area" if self._area else ""
            raise NothingToExplain(
                f"No {self.class_name} is predicted{where}, so there is nothing to explain."
            )
        self.job.record |= {"class": self.class_name, "area_pixels": pixels}
        return AreaTarget(self.network, self.class_id, layer.read_band, pixels)

    def _attribution_area(self) -> Reader:
        if self._area is None:
            return self.positive if self.model.task == "segmentation" else self.prediction.valid
        points = self._area.points() if isinstance(self._area, VectorOverlay) else None
        if points is None or self.model.task != "segmentation":
            return self._in_area
        patches = [self._patch_at(row, column) for row, column in points.tolist()]

        def read(window: Window) -> np.ndarray:
            area = np.zeros(window.shape, bool)
            for around, mask in patches:
                if (part := window.clip(around)).area:
                    area[part.index_in(window)] |= mask[part.index_in(around)]
            return area

        return read

    def _patch_at(self, row: int, column: int) -> tuple[Window, np.ndarray]:
        """A point stands for the connected patch of the class under it, such as a pond."""
        point = Window(row, column, row + 1, column + 1)
        around = point.grow(CLICK_REACH).clip(self.scene.window)
        if not point.clip(around).area:
            return point, np.zeros((1, 1), bool)
        labels = ndimage.label(self.positive(around), np.ones((3, 3)))[0]
        return around, (labels == labels[point.index_in(around)]) & (labels > 0)
