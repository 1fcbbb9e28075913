"""The pieces of a scene that are perturbed one at a time: squares, or superpixels."""

from __future__ import annotations

import functools
import math
import uuid
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from scipy import ndimage

from ...errors import OptionError
from ...models.geometry import box_sums
from ...window import Window
from .scene import BLOCK, Reader, Scene

MAX_REGIONS = 50_000_000


class Region(NamedTuple):
    id: int
    window: Window
    mask: np.ndarray


class Regions(Protocol):
    """Regions have ids below `count`, which depend on nothing but the scene."""

    count: int
    size: int
    window: Window

    def touching(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """The ids and bounding boxes of the regions that may have pixels in the window."""

    def mask(self, region_id: int, box: Window) -> np.ndarray: ...

    def sums(self, window: Window, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ids, and the sums over each region of values that cover the window."""

    def paint(self, scores: np.ndarray, window: Window, linear: bool) -> np.ndarray:
        """Scores [count, bands] as pixels [bands, h, w]."""


def check_count(count: int) -> int:
    if count > MAX_REGIONS:
        raise OptionError(
            f"This makes {count:,} regions and the limit is {MAX_REGIONS:,}: "
            "use larger regions, or a smaller extent."
        )
    return count


def totals(regions: Regions, read: Reader) -> np.ndarray:
    """The sum of a one-band layer over each region."""
    found = np.zeros(regions.count)
    for window in regions.window.blocks(BLOCK):
        ids, sums = regions.sums(window, read(window))
        found[ids] += sums
    return found


class Squares:
    def __init__(self, window: Window, size: int, stride: int) -> None:
        self.window, self.size, self._tiled = window, size, size == stride
        counts = [
            min(math.ceil(max(length - size, 0) / stride), (length - 1) // stride) + 1
            for length in window.shape
        ]
        self.count, self._columns = check_count(counts[0] * counts[1]), counts[1]
        self._starts = [np.arange(count) * stride for count in counts]
        self._ends = [
            np.minimum(s + size, n) for s, n in zip(self._starts, window.shape, strict=True)
        ]

    def touching(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        ranges = (
            np.flatnonzero(
                (self._starts[axis] < window[axis + 2]) & (self._ends[axis] > window[axis])
            )
            for axis in (0, 1)
        )
        rows, columns = (grid.ravel() for grid in np.meshgrid(*ranges, indexing="ij"))
        edges = [
            limits[axis][index]
            for limits in (self._starts, self._ends)
            for axis, index in enumerate((rows, columns))
        ]
        return rows * self._columns + columns, np.stack(edges, 1)

    def mask(self, region_id: int, box: Window) -> np.ndarray:
        return np.ones(box.shape, bool)

    def lookup(self, values: np.ndarray, window: Window) -> np.ndarray:
        """For squares that do not overlap: the value of the square that each pixel lies in."""
        rows, columns = (np.arange(window[axis], window[axis + 2]) // self.size for axis in (0, 1))
        return np.asarray(values[rows[:, None] * self._columns + columns])

    def sums(self, window: Window, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ids, boxes = self.touching(window)
        return ids, box_sums(values, boxes - window[:2] * 2)

    def paint(self, scores: np.ndarray, window: Window, linear: bool) -> np.ndarray:
        """A score sits at its square's centre. Beyond the outer centres it stays level."""
        if self._tiled and not linear:
            return np.moveaxis(self.lookup(scores, window), -1, 0)
        rows, columns = (
            np.interp(
                np.arange(window[axis], window[axis + 2]) + 0.5,
                (self._starts[axis] + self._ends[axis]) / 2,
                np.arange(len(self._starts[axis])),
            )
            for axis in (0, 1)
        )
        top, left = int(rows[0]), int(columns[0])
        grid = scores.T.reshape(scores.shape[1], -1, self._columns)
        grid = grid[:, top : int(rows[-1]) + 2, left : int(columns[-1]) + 2]
        rows, columns = rows - top, columns - left
        nearest = grid[:, (rows + 0.5).astype(int)][:, :, (columns + 0.5).astype(int)]
        if not linear:
            return nearest
        total, weight = (
            _blend(_blend(part, rows, 1), columns, 2)
            for part in (np.nan_to_num(grid), ~np.isnan(grid))
        )
        return np.where(np.isnan(nearest), np.nan, total / np.maximum(weight, 1e-12))


def _blend(grid: np.ndarray, positions: np.ndarray, axis: int) -> np.ndarray:
    low = positions.astype(int)
    share = (positions - low).reshape(-1, *[1] * (2 - axis))
    return grid.take(low, axis) * (1 - share) + grid.take(low + 1, axis, mode="clip") * share


class Superpixels:
    """SLIC on fixed blocks of the scene, each segmented when it is first needed."""

    def __init__(self, scene: Scene, size: int, spread: np.ndarray, scratch: Path) -> None:
        self.window, self.size = scene.window, size
        self._scene, self._spread = scene, np.where(spread > 0, spread, 1)[:, None, None]
        self._side = min(max(512, 16 * size), 2048)
        self._per_block = 4 * math.ceil(self._side / size) ** 2
        rows, self._columns = (math.ceil(length / self._side) for length in self.window.shape)
        self.count = rows * self._columns * self._per_block
        check_count(self.count // 4)
        self._stem = scratch / uuid.uuid4().hex

    def _block(self, index: int) -> Window:
        top, left = (part * self._side for part in divmod(index, self._columns))
        return Window(top, left, top + self._side, left + self._side).clip(self.window)

    def _blocks(self, window: Window) -> list[int]:
        top, left, bottom, right = window.clip(self.window)
        rows = range(top // self._side, math.ceil(bottom / self._side))
        columns = range(left // self._side, math.ceil(right / self._side))
        return [row * self._columns + column for row in rows for column in columns]

    def _labels(self, index: int) -> np.ndarray:
        file = self._stem.with_suffix(f".{index}.npy")
        if not file.exists():
            part = file.with_suffix(f".{uuid.uuid4().hex}.npy")
            np.save(part, self._segment(self._block(index)))
            part.replace(file)
        return _load_labels(file)

    def _segment(self, window: Window) -> np.ndarray:
        from skimage.segmentation import slic

        pixels, valid = self._scene.read(window)
        # Smoothing over valid pixels alone lets borders follow the ground, not speckle or nodata.
        sigma = min(max(self.size / 12, 0.7), 3)
        weight = np.maximum(ndimage.gaussian_filter(valid.astype(np.float32), sigma), 1e-6)
        smooth = ndimage.gaussian_filter(pixels, (0, sigma, sigma)) / weight / self._spread
        if valid.any():
            smooth = np.where(valid, smooth - smooth[:, valid].mean(1)[:, None, None], 0)
        # slic rescales its image to 0..1, so state the compactness in standard deviations.
        compactness = 0.8 * math.sqrt(len(pixels)) / max(float(np.ptp(smooth)), 1e-6)
        labels = slic(
            smooth.astype(np.float32),
            max(round(window.area / self.size**2), 1),
            compactness,
            convert2lab=False,
            start_label=0,
            channel_axis=0,
            min_size_factor=0.35,
        )
        return np.where(valid, np.minimum(labels, self._per_block - 1), -1).astype(np.int32)

    def ids(self, window: Window) -> np.ndarray:
        """The region of each pixel, or -1 on nodata."""
        ids = np.full(window.shape, -1, np.int32)
        for index in self._blocks(window):
            part = window.clip(self._block(index))
            labels = self._labels(index)[part.index_in(self._block(index))]
            ids[part.index_in(window)] = np.where(labels < 0, -1, labels + index * self._per_block)
        return ids

    def touching(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        rows = []
        for index in self._blocks(window):
            block = self._block(index)
            for label, found in enumerate(ndimage.find_objects(self._labels(index) + 1)):
                if found:
                    box = Window(found[0].start, found[1].start, found[0].stop, found[1].stop)
                    box = box.shift(block.top, block.left)
                    rows += [(label + index * self._per_block, *box)] * bool(box.clip(window).area)
        table = np.array(rows, int).reshape(-1, 5)
        return table[:, 0], table[:, 1:]

    def mask(self, region_id: int, box: Window) -> np.ndarray:
        return np.asarray(self.ids(box) == region_id)

    def sums(self, window: Window, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        labels = self.ids(window)
        ids, inverse = np.unique(labels[labels >= 0], return_inverse=True)
        return ids, np.bincount(inverse, values[labels >= 0], len(ids))

    def paint(self, scores: np.ndarray, window: Window, linear: bool) -> np.ndarray:
        ids = self.ids(window)
        return np.where(ids >= 0, np.moveaxis(scores[ids], -1, 0), np.nan)


@functools.lru_cache(16)
def _load_labels(file: Path) -> np.ndarray:
    return np.asarray(np.load(file))
