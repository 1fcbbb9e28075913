"""The prediction of a segmentation, classification or regression model over a scene."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from ...window import Window
from ..feedback import Feedback
from .scene import Layer
from .tasks import Arrays, Tasks
from .tiling import Tile, TiledModel


@dataclass
class Prediction:
    values: Layer  # a band per class or output, NaN on nodata
    classes: Layer
    nodata_class: int
    counts: np.ndarray  # pixels per class

    def class_mask(self, class_id: int, window: Window) -> np.ndarray:
        return np.asarray(self.classes.read_band(window) == class_id)

    def valid(self, window: Window) -> np.ndarray:
        return ~self.class_mask(self.nodata_class, window)


def tile_values(network: TiledModel, tile: Tile, output: np.ndarray) -> np.ndarray:
    """One raw output as [K, h, w] over the tile's core."""
    ratio, margin = network.model.layout(tile.window.shape)
    core = tile.core.relative_to(tile.window).shift(-margin[0], -margin[1])
    if ratio == (1, 1):
        return network.model.values(output[(..., *core.slices)])
    rows, columns = (np.arange(core[axis], core[axis + 2]) // ratio[axis] for axis in (0, 1))
    values = network.model.values(output if output.ndim == 3 else output[:, None, None])
    return values[:, rows[:, None], columns]


def _predict_tile(network: TiledModel, tile: Tile, advance: Callable[[float], None]) -> Arrays:
    block = network.scene.read(tile.window)
    valid = block.valid[tile.core.index_in(tile.window)]
    if valid.any():
        values = tile_values(network, tile, network.model.run_tile(network.network_input(block)))
    else:
        values = np.zeros((len(network.model.classes), *valid.shape))
    advance(1)
    return {"values": np.where(valid, values.astype(np.float32, copy=False), np.float32("nan"))}


def top_class(values: np.ndarray) -> np.ndarray:
    """NumPy's argmax over a leading axis is several times slower than this."""
    best, classes = values[0], np.zeros(values.shape[1:], np.uint16)
    for index, band in enumerate(values[1:], 1):
        classes[band > best] = index
        best = np.maximum(best, band)
    return classes


def predict(network: TiledModel, scratch: Path, tasks: Tasks, feedback: Feedback) -> Prediction:
    count, shape = len(network.model.classes), network.scene.window.shape
    kind = np.uint8 if count < 255 else np.uint16
    prediction = Prediction(
        Layer(scratch / "values", count, shape, np.float32),
        Layer(scratch / "classes", 1, shape, kind),
        int(np.iinfo(kind).max),
        np.zeros(count, int),
    )
    for tile, result in tasks.map(
        partial(_predict_tile, network), network.tiles(), "Predicting", feedback
    ):
        classes = top_class(result["values"])
        classes[np.isnan(result["values"][0])] = prediction.nodata_class
        prediction.values.write(tile.core, result["values"])
        prediction.classes.write(tile.core, classes[None])
        prediction.counts += np.bincount(classes.ravel(), minlength=count)[:count]
    return prediction
