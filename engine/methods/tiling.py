"""A model applied to a scene tile by tile: the one function that every method explains."""

from __future__ import annotations

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...errors import ModelError
from ...models.model import Model
from ...window import Window
from .scene import Block, Scene
from .statistics import BandStatistics, band_statistics

DEFAULT_TILE = {"detection": 640}
TILE_VALUES = 2.6e8  # activations of a tile that is explained: about 1 GB
PREDICTION_TILE_GAIN = 1.7  # a plain pass frees its activations as it goes
LETTERBOX_GREY = 114  # what YOLO detectors are trained to ignore


class Tile(NamedTuple):
    """The model sees `window`, which may hang over the scene's edge; `core` is taken from it."""

    window: Window
    core: Window


def spans(length: int, size: int, margin: int, align: int = 1) -> list[tuple[int, int, int]]:
    """(start, core start, core end) of evenly spread tiles, `margin` clear of every inner edge."""
    spare = math.ceil((length - size) / align)
    if spare <= 0:
        return [(0, 0, length)]
    steps = math.ceil(spare / ((size - 2 * margin) // align))
    starts = [spare * step // steps * align for step in range(steps + 1)]
    cuts = [(one + size + other) // 2 for one, other in itertools.pairwise(starts)]
    return list(zip(starts, [0, *cuts], [*cuts, length], strict=True))


class TiledModel:
    def __init__(self, model: Model, scene: Scene) -> None:
        self.model, self.scene = model, scene
        card = model.card
        self.divisor = card.divisor or (
            scene.divisor if model.backend.input_type.kind == "f" else 1
        )

    def on(self, scene: Scene) -> TiledModel:
        """The same function, nodata fill included, for an edited copy of the scene."""
        edited = TiledModel(self.model, scene)
        edited.__dict__["nodata_fill"] = self.nodata_fill
        return edited

    @cached_property
    def statistics(self) -> BandStatistics:
        return band_statistics(self.scene)

    @cached_property
    def nodata_fill(self) -> np.ndarray:
        grey = self.model.task == "detection" and self.divisor == 255
        fill = self.model.card.nodata_fill or ([LETTERBOX_GREY] if grey else self.statistics.mean)
        return _per_band(fill)

    def filled(self, block: Block) -> np.ndarray:
        return (
            block.pixels
            if block.valid.all()
            else np.where(block.valid, block.pixels, self.nodata_fill)
        )

    def scaled(self, pixels: np.ndarray) -> np.ndarray:
        """From the scene's units to the network's."""
        card = self.model.card
        if card.clip_min:
            pixels = np.maximum(pixels, _per_band(card.clip_min))
        if card.clip_max:
            pixels = np.minimum(pixels, _per_band(card.clip_max))
        if self.divisor != 1:
            pixels = pixels / np.float32(self.divisor)
        if card.mean:
            pixels = pixels - _per_band(card.mean)
        return pixels / _per_band(card.std) if card.std else pixels

    def network_input(self, block: Block) -> np.ndarray:
        return self.scaled(self.filled(block))

    def tiles(self, explaining: bool = False) -> list[Tile]:
        """All of one size. Only a seamless model, whose result they cannot change, has two sets."""
        model, axes = self.model, []
        crop = (
            (0, 0)
            if model.halo is not None or not model.is_map
            else model.layout(self._size).margin
        )
        for axis, length in enumerate(self.scene.window.shape):
            if model.halo is not None:
                size = self._seamless_size(length, model.halo, explaining)
                found = spans(length, size, model.halo, model.stride)
            else:
                size = self._size[axis]
                found = spans(
                    length, size - 2 * crop[axis], self._margin(size - 2 * crop[axis], length)
                )
            axes.append([(start - crop[axis], size, low, high) for start, low, high in found])
        return [
            Tile(Window(y, x, y + height, x + width), Window(top, left, bottom, right))
            for (y, height, top, bottom), (x, width, left, right) in itertools.product(*axes)
        ]

    def _seamless_size(self, length: int, halo: int, explaining: bool) -> int:
        model = self.model
        side = math.sqrt(TILE_VALUES / model.values_per_pixel)
        side = min(side, 1024) * (1 if explaining else PREDICTION_TILE_GAIN)
        core = model.card.tile or max(side - 2 * halo, halo, 64)
        count = max(math.ceil((length - 2 * halo) / core), 1)
        size = (length + (count - 1) * 2 * halo) / count
        return math.ceil(size / model.stride) * model.stride

    @cached_property
    def _size(self) -> tuple[int, int]:
        model = self.model
        if model.fixed_size:
            return model.fixed_size
        side = model.card.tile or DEFAULT_TILE.get(model.task, 512)
        rows, columns = (min(length, side) for length in self.scene.window.shape)
        for align in (1, 2, 4, 8, 16, 32, 64, side):
            size = -(-rows // align) * align, -(-columns // align) * align
            if size == (side, side) or model.accepts(size):
                return size
        return side, side

    def _margin(self, size: int, length: int) -> int:
        share = 0.2 if self.model.task == "detection" else 0.25 if self.model.is_map else 0
        overlap = self.model.card.overlap
        margin = (round(size * share) if overlap is None else overlap) // 2
        if 2 * margin >= size and length > size:
            raise ModelError(
                f"The tile overlap must be less than the tile size, {size} px: lower it."
            )
        return margin


def _per_band(values: list[float] | list[int] | np.ndarray) -> np.ndarray:
    return np.asarray(values, np.float32)[:, None, None]
