from __future__ import annotations

from typing import Any

import numpy as np

from ...models import runners  # noqa: F401  (PyTorch loads here, outside the job's own time)
from ...models.geometry import areas, overlap
from ...window import Window
from ..io import styles
from ..job import Job
from ..layers import (
    painted,
    region_boxes,
    region_features,
    write_detections,
    write_map,
    write_prediction,
)
from ..methods.effects import Effects
from ..methods.regions import Regions
from ..occluding import RANDOM_FILLS, Setting, default_size, occlude, per_band, regions_for
from ..study import NothingToExplain, Study


def run(job: Job) -> None:
    options, study = job.options, Study(job, job.feedback.part(0, 0.1))
    if options["fill"] == "constant":
        per_band(study, "fill_value")
    size = options["size"] or default_size(study)
    setting = Setting(
        options["shape"], size, options["stride"] or max(size // 2, 1), options["fill"]
    )
    regions = regions_for(study, setting)
    job.record |= {"size": setting.size, "stride": setting.stride, "mode": options["mode"]}
    try:
        effects = occlude(study, regions, setting, job.feedback.part(0.1, 0.97))
        known = int((~np.isnan(effects.divisors)).sum())
        job.conclude(f"Explained {study.class_name} with {known:,} regions ({setting}).")
    except NothingToExplain as reason:
        job.conclude(str(reason))
        effects = Effects.nothing(
            regions.count, options["repeats"] if setting.fill in RANDOM_FILLS else 1
        )
    _write_relevance(study, regions, effects)
    if study.model.task == "detection":
        write_detections(study, outside_share=_outside_shares(study, effects))
    else:
        write_prediction(study)


def _write_relevance(study: Study, regions: Regions, effects: Effects) -> None:
    relevance, repeats = effects.relevance(), effects.drops.shape[1]
    fields, bands = {"relevance": relevance}, ["relevance"]
    if study.model.task == "segmentation":
        ground = _pixel_areas(study, regions, ~np.isnan(relevance))
        unit = "pixels" if ground is None else "m2"
        fields[f"effect_{unit}"] = relevance * effects.divisors * (1 if ground is None else ground)
        bands.append(f"effect in {unit.replace('2', '²')}")
    if repeats > 1:
        fields["std_error"] = effects.drops.std(1, ddof=1) / np.sqrt(repeats) / effects.divisors
        bands.append("standard error")
    scores = np.stack(list(fields.values()), 1, dtype=np.float32)
    data = painted(study, regions, scores, bands, study.options["interpolation"] == "linear")
    limit = styles.colour_limit(relevance)
    write_map(study, "relevance", data, styles.diverging(limit))
    shapes = region_features(regions, fields, data.only)
    study.job.write_features(
        "regions", study.grid, shapes, styles.scored_polygons("relevance", limit)
    )
    study.job.record["strongest"] = _strongest(study, regions, fields, data.only)


def _pixel_areas(study: Study, regions: Regions, wanted: np.ndarray) -> np.ndarray | None:
    """In m², at each region's centre; None for a raster that is not on the ground."""
    found = np.zeros(regions.count)
    for ids, boxes in region_boxes(regions, wanted, None):
        size = study.grid.ground_size((boxes[:, 1::-1] + boxes[:, :1:-1]) / 2 - 0.5)
        found[ids] = size[2] if size else np.nan
    return found if study.grid.ground_size(np.zeros((1, 2))) else None


def _strongest(
    study: Study, regions: Regions, fields: dict[str, np.ndarray], near: list[Window] | None
) -> list[dict[str, Any]]:
    strength = np.nan_to_num(abs(fields["relevance"]))
    wanted = np.zeros(regions.count, bool)
    wanted[np.argsort(-strength, kind="stable")[:8]] = True
    rows = [
        {
            **{name: values[i] for name, values in fields.items()},
            "corners": study.grid.to_map(box[[[1, 0], [3, 0], [3, 2], [1, 2]]]),
        }
        for ids, boxes in region_boxes(regions, wanted & (strength > 0), near)
        for i, box in zip(ids, boxes, strict=True)
    ]
    return sorted(rows, key=lambda row: -abs(row["relevance"]))


def _outside_shares(study: Study, effects: Effects) -> np.ndarray:
    """Of each detection's absolute relevance; a region counts by its part outside the box."""
    shares = np.full(len(study.detections), np.nan)
    for index, (boxes, drops) in effects.details.items():
        inside = areas(overlap(boxes, study.detections.boxes[index, [1, 0, 3, 2]])) / areas(boxes)
        if drops.any():
            shares[index] = np.average(1 - inside, weights=abs(drops))
    return shares
