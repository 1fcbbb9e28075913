"""The layers that several jobs write: predictions, detections and maps of regions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import shapely
from rasterio import Affine, features

from ..models.geometry import hull
from ..window import Window
from .io import styles
from .io.writers import Features, RasterData
from .methods.detection import Detections
from .methods.regions import Regions, Superpixels
from .methods.scene import BLOCK, read_nearest
from .methods.targets import DetectionTarget
from .study import Study

DETECTION_COLOUR = "#00e0ff"


def write_map(study: Study, name: str, data: RasterData, style: str | None) -> None:
    """Write what was computed at the model's resolution on the input's own grid."""
    old, new, native = study.grid.shape, study.reading.output_grid.shape, study.reading.native

    def read(window: Window) -> np.ndarray:
        values = read_nearest(data.read, old, new, window)
        return np.where(native.read(window).valid, values, np.array(data.nodata, data.dtype))

    regridded = data if old == new else replace(data, read=read, only=None)
    study.job.write_raster(name, study.reading.output_grid, regridded, style)


def write_prediction(study: Study) -> None:
    if study.model.task == "detection":
        write_detections(study)
        return
    prediction, names, job = study.prediction, study.model.classes, study.job
    if study.model.task == "regression":
        write_map(
            study, "probability", RasterData(prediction.values.read, names), _value_style(study)
        )
        return
    style = styles.sequential(
        0, 1, (f"Not {study.class_name}", study.class_name), styles.WATER, study.class_id + 1
    )
    write_map(study, "probability", RasterData(prediction.values.read, names), style)
    kind = "uint8" if prediction.nodata_class == 255 else "uint16"
    classes = RasterData(prediction.classes.read, ["class"], kind, prediction.nodata_class)
    write_map(study, "classes", classes, styles.classes(names))
    job.record["class_pixels"] = dict(zip(names, prediction.counts, strict=True))


def _value_style(study: Study) -> str:
    blocks = (
        study.prediction.values.read_band(w, study.class_id)
        for w in study.scene.window.blocks(BLOCK)
    )
    ends = [
        end(values[known])
        for values in blocks
        if (known := ~np.isnan(values)).any()
        for end in (np.min, np.max)
    ]
    return styles.sequential(
        min(ends, default=0),
        max(ends, default=1),
        ("Low", "High"),
        styles.WATER,
        study.class_id + 1,
    )


def detection_fields(study: Study, found: Detections) -> dict[str, np.ndarray]:
    names = dict(enumerate(study.model.classes))
    labels = np.array(
        [names.get(index, f"class {index}") for index in found.classes.tolist()], object
    )
    return {"class": labels, "confidence": found.confidence}


def write_detections(study: Study, **more: np.ndarray) -> None:
    found = study.detections
    fields = {**detection_fields(study, found), **more}
    style = styles.polygons(
        [("", DETECTION_COLOUR, 0, "Detection")], 0.5, 'format_number("confidence", 2)'
    )
    study.job.write_features(
        "detections", study.grid, [(shapely.box(*found.boxes.T), fields)], style
    )
    study.job.record["count"] = len(found)


def painted(
    study: Study, regions: Regions, scores: np.ndarray, bands: list[str], linear: bool
) -> RasterData:
    """Scores [regions, bands] as a raster, nodata wherever the scene is."""

    def read(window: Window) -> np.ndarray:
        return np.where(
            study.scene.read(window).valid, regions.paint(scores, window, linear), np.nan
        )

    only = None
    if study.model.task == "detection":
        around = DetectionTarget(study.network, study.detections).surroundings()
        only = [window.grow(2 * regions.size) for window in around]
    return RasterData(read, bands, only=only)


def region_boxes(
    regions: Regions, wanted: np.ndarray, near: list[Window] | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The ids and boxes of the wanted regions, a block at a time, each once."""
    left = wanted.copy()
    for window in regions.window.blocks(2 * BLOCK) if near is None else near:
        ids, boxes = regions.touching(window)
        fresh = left[ids]
        left[ids] = False
        if fresh.any():
            yield ids[fresh], boxes[fresh]


def region_features(
    regions: Regions, fields: dict[str, np.ndarray], near: list[Window] | None
) -> Iterator[Features]:
    """The regions whose first field is known, as polygons."""
    yield np.zeros(0, object), {"region": np.zeros(0, int), **{k: v[:0] for k, v in fields.items()}}
    for ids, boxes in region_boxes(regions, ~np.isnan(next(iter(fields.values()))), near):
        if isinstance(regions, Superpixels):
            shapes = _outlines(regions, ids, boxes)
        else:
            shapes = shapely.box(*boxes[:, [1, 0, 3, 2]].T)
        yield shapes, {"region": ids, **{name: values[ids] for name, values in fields.items()}}


def _outlines(regions: Superpixels, ids: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    window = Window(*hull(*boxes).tolist())
    labels, corner = regions.ids(window), Affine.translation(window.left, window.top)
    parts: dict[int, list[shapely.Polygon]] = {region: [] for region in ids.tolist()}
    for part, region in features.shapes(labels, np.isin(labels, ids), transform=corner):
        shell, *holes = (np.array(ring) for ring in part["coordinates"])
        parts[int(region)].append(
            shapely.polygons(shell, [shapely.linearrings(h) for h in holes] or None)
        )
    return np.array([shapely.multipolygons(polygons) for polygons in parts.values()])
