"""Pixels that are read a window at a time."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...window import Window

Reader = Callable[[Window], np.ndarray]
BLOCK = 1024


class Block(NamedTuple):
    """`pixels` is float32 [bands, h, w] in the model's units, and 0 where not `valid`."""

    pixels: np.ndarray
    valid: np.ndarray


class Scene:
    bands: int
    window: Window
    divisor: float = 1  # what a model without a card divides the pixels by

    def read_inside(self, window: Window) -> Block:
        raise NotImplementedError

    def read(self, window: Window) -> Block:
        """A fresh block. Whatever lies outside the scene is nodata."""
        inside = window.clip(self.window)
        if inside == window:
            return self.read_inside(window)
        block = Block(
            np.zeros((self.bands, *window.shape), np.float32), np.zeros(window.shape, bool)
        )
        if inside.area:
            index = inside.index_in(window)
            block.pixels[index], block.valid[index] = self.read_inside(inside)
        return block


class ArrayScene(Scene):
    def __init__(self, pixels: np.ndarray, valid: np.ndarray | None = None) -> None:
        self.bands, self.window = len(pixels), Window.of(pixels.shape)
        self._valid = np.isfinite(pixels).all(0) if valid is None else valid
        self._pixels = np.where(self._valid, pixels, 0).astype(np.float32)

    def read_inside(self, window: Window) -> Block:
        return Block(self._pixels[(..., *window.slices)].copy(), self._valid[window.slices].copy())


class BufferedScene(Scene):
    """Holds one window in memory, so that many small reads near it are cheap."""

    def __init__(self, scene: Scene, held: Window) -> None:
        self.bands, self.window, self.divisor = scene.bands, scene.window, scene.divisor
        self._scene, self._held = scene, held.clip(scene.window)
        self._block = scene.read(self._held)

    def read_inside(self, window: Window) -> Block:
        if window.clip(self._held) != window:
            return self._scene.read_inside(window)
        index = window.index_in(self._held)
        return Block(self._block.pixels[index].copy(), self._block.valid[index].copy())


class CroppedScene(Scene):
    def __init__(self, scene: Scene, crop: Window) -> None:
        self.bands, self.window, self.divisor = scene.bands, Window.of(crop.shape), scene.divisor
        self._scene, self._crop = scene, crop

    def read_inside(self, window: Window) -> Block:
        return self._scene.read_inside(window.shift(self._crop.top, self._crop.left))


class ResampledScene(Scene):
    """Linear when enlarging, an average when shrinking; nodata is never mixed in."""

    def __init__(self, scene: Scene, shape: tuple[int, int]) -> None:
        self.bands, self.window, self.divisor = scene.bands, Window.of(shape), scene.divisor
        self._scene = scene

    def read_inside(self, window: Window) -> Block:
        old, new = self._scene.window.shape, self.window.shape
        (top, rows), (left, columns) = (
            _tent_weights(window[axis], window[axis + 2], old[axis], new[axis]) for axis in (0, 1)
        )
        source = Window(top, left, top + rows.shape[1], left + columns.shape[1])
        block = self._scene.read(source)
        *sums, weight = (rows @ band @ columns.T for band in (*block.pixels, block.valid * 1.0))
        valid = read_nearest(lambda part: block.valid[part.index_in(source)], old, new, window)
        pixels = np.where(valid, np.stack(sums) / np.maximum(weight, 1e-12), 0)
        return Block(pixels.astype(np.float32), valid)


def _tent_weights(start: int, end: int, old: int, new: int) -> tuple[int, sparse.csr_array]:
    centres, radius = (np.arange(start, end) + 0.5) * old / new - 0.5, max(old / new, 1)
    cells = np.ceil(centres - radius).astype(int)[:, None] + np.arange(int(2 * radius) + 1)
    weights = np.maximum(1 - abs(cells - centres[:, None]) / radius, 0)
    rows, first = np.indices(cells.shape)[0], int(cells.min())
    return first, sparse.csr_array((weights.ravel(), (rows.ravel(), cells.ravel() - first)))


def read_nearest(
    read: Reader, old: tuple[int, int], new: tuple[int, int], window: Window
) -> np.ndarray:
    """A window of a layer of shape `old`, as if the layer had shape `new`."""
    if old == new:
        return read(window)
    rows, columns = (
        ((np.arange(window[axis], window[axis + 2]) + 0.5) * old[axis] / new[axis]).astype(int)
        for axis in (0, 1)
    )
    source = read(Window(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1))
    return source[..., rows[:, None] - rows[0], columns - columns[0]]


def read_padded(read: Reader, bounds: Window, window: Window) -> np.ndarray:
    """A window of a one-band layer, zero outside `bounds`."""
    inside = window.clip(bounds)
    values = read(inside)
    padded = np.zeros(window.shape, values.dtype)
    padded[inside.index_in(window)] = values
    return padded


class Layer:
    """A scene-sized array in a scratch file, so that memory does not grow with the scene."""

    def __init__(self, path: Path, bands: int, shape: tuple[int, int], dtype: Any) -> None:
        self._path, self._shape, self._dtype = path, (bands, *shape), np.dtype(dtype)
        with path.open("wb") as file:
            file.truncate(bands * shape[0] * shape[1] * self._dtype.itemsize)

    def write(self, window: Window, values: np.ndarray) -> None:
        # Not through a memory map, where a full disk kills the process instead of raising.
        _, height, width = self._shape
        with self._path.open("r+b") as file:
            for band, rows in enumerate(np.ascontiguousarray(values, self._dtype)):
                for row, line in enumerate(rows, band * height + window.top):
                    file.seek((row * width + window.left) * self._dtype.itemsize)
                    file.write(line.data)

    def read(self, window: Window) -> np.ndarray:
        mapped = np.memmap(self._path, self._dtype, "r", shape=self._shape)
        return np.array(mapped[(..., *window.slices)])

    def read_band(self, window: Window, band: int = 0) -> np.ndarray:
        mapped = np.memmap(self._path, self._dtype, "r", shape=self._shape)
        return np.array(mapped[(band, *window.slices)])
