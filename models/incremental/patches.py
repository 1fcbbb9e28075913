"""Batches of equally sized windows, one for each edit, and the tensors they are cut from."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ...window import Window


class Anchors:
    """Where each sample of a batch has its origin in a tensor: (row, column) per sample."""

    def __init__(self, cells: np.ndarray) -> None:
        self.cells = cells
        self.low: list[int] = cells.min(0).tolist()
        self.high: list[int] = cells.max(0).tolist()

    def __len__(self) -> int:
        return len(self.cells)

    @cached_property
    def step(self) -> list[int] | None:
        """The move from each sample to the next, if it is always the same."""
        steps = np.diff(self.cells, axis=0)
        if len(steps) == 0:
            return [0, 0]
        return steps[0].tolist() if (steps == steps[0]).all() else None


@dataclass
class Patch:
    """What an edit adds to a tensor: zero outside `window`, which counts from each anchor."""

    values: Tensor
    anchors: Anchors
    window: Window
    shared: bool = False

    def over(self, window: Window) -> Tensor:
        """The values in another window, possibly as a view: do not write to them."""
        if window == self.window:
            return self.values
        common = window.clip(self.window)
        if common == window:
            return self.values[window.index_in(self.window)]
        if 2 * common.area < window.area:
            values = zeros(self.values, self.values.shape[1], window)
        else:
            values = self.values.new_empty(len(self.values), *window.shape, self.values.shape[1])
            values, inner = values.permute(0, 3, 1, 2), common.relative_to(window)
            for axis in (0, 1):
                for start, end in ((0, inner[axis]), (inner[axis + 2], window.shape[axis])):
                    if start < end:
                        values.narrow(2 + axis, start, end - start).zero_()
        if common.area:
            values[common.index_in(window)] = self.values[common.index_in(self.window)]
        return values

    def take(self, window: Window) -> Tensor:
        """The values in another window, free to be overwritten."""
        is_view = window.clip(self.window) == window
        return self.over(window).clone() if is_view and self.shared else self.over(window)

    def plus(self, other: Tensor, window: Window) -> Tensor:
        """A dense sum, free to be overwritten."""
        values = self.over(window)
        in_use = self.shared and window.clip(self.window) == window
        dense = values.is_contiguous(memory_format=torch.channels_last)
        return values.add_(other) if dense and not in_use else values + other

    def at(self, cells: np.ndarray) -> Tensor:
        """[B, C, N] values at N (row, column) cells of the tensor."""
        places = cells - self.anchors.cells[:, None] - self.window[:2]
        inside = ((places >= 0) & (places < self.window.shape)).all(2, keepdims=True)
        rows, columns = to_device(places * inside, self.values).unbind(2)
        samples = torch.arange(len(places), device=rows.device)[:, None]
        return (
            self.values[samples, :, rows, columns].where(to_device(inside, rows), 0).transpose(1, 2)
        )

    def added_to(self, tensor: Tensor, layout: torch.memory_format = torch.channels_last) -> Tensor:
        """A whole perturbed copy of `tensor` for each sample."""
        whole = tensor.expand(len(self.anchors), -1, -1, -1)
        whole = whole.clone(memory_format=layout)
        bounds = Window.of(tensor.shape)
        for sample, (row, column) in enumerate(self.anchors.cells.tolist()):
            placed = self.window.shift(row, column)
            inside = placed.clip(bounds)
            if inside.area:
                whole[sample][inside.index_in(bounds)] += self.values[sample][
                    inside.index_in(placed)
                ]
        return whole


def to_device(array: np.ndarray, like: Tensor) -> Tensor:
    """Without waiting for the work that a GPU has queued."""
    return torch.from_numpy(array).to(like.device, non_blocking=True)


def zeros(like: Tensor, channels: int, window: Window) -> Tensor:
    return like.new_zeros(len(like), *window.shape, channels).permute(0, 3, 1, 2)


def fill_outside(
    values: Tensor, anchors: Anchors, window: Window, shape: tuple[int, ...], fill: float = 0.0
) -> Tensor:
    """Overwrite, in place, the cells of the windows that hang over the edge of a tensor."""
    for axis in (0, 1):
        start, length, size = window[axis], window.shape[axis], shape[axis - 2]
        before = min(-(anchors.low[axis] + start), length)
        after = min(anchors.high[axis] + start + length - size, length)
        for first, count in ((0, before), (length - after, after)):
            if count <= 0:
                continue
            strip = values.narrow(2 + axis, first, count)
            if anchors.low[axis] == anchors.high[axis]:
                strip.fill_(fill)
                continue
            cells = anchors.cells[:, axis, None] + np.arange(start + first, start + first + count)
            samples, places = np.nonzero((cells < 0) | (cells >= size))
            index = to_device(np.stack([samples, places]), values)
            strip.movedim(2 + axis, 1)[index[0], index[1]] = fill
    return values


class Sheet:
    """A [1, C, H, W] tensor laid out so that windows can be cut from it, mostly without a copy.

    Where a window hangs over the edge it holds arbitrary values, which the caller must mask.
    """

    def __init__(self, tensor: Tensor) -> None:
        _, self._channels, self._height, self._width = tensor.shape
        self._flat = tensor.detach().permute(0, 2, 3, 1).contiguous().view(-1)

    def holds(self, cut: Tensor) -> bool:
        """Whether a cut is a view, and not a copy that may be overwritten."""
        return cut.untyped_storage().data_ptr() == self._flat.untyped_storage().data_ptr()

    def magnitudes(self) -> np.ndarray:
        """[H, W]: the absolute values, summed over channels."""
        cells = self._flat.view(self._height, self._width, -1)
        return np.asarray(cells.abs().sum(2).cpu().numpy())

    def dot(self, patch: Patch) -> Tensor:
        """For each sample, the sum of its values (0 past the edge) times this tensor's."""
        values, own = patch.values, self.cut(patch.anchors, patch.window)
        return (values * own if self.holds(own) else own.mul_(values)).sum((1, 2, 3))

    def cut(self, anchors: Anchors, window: Window) -> Tensor:
        """The windows as [B, C, h, w]. Do not write to them."""
        channels, width, cells = self._channels, self._width, self._height * self._width
        (rows, columns), starts = window.shape, (anchors.cells + window[:2]) @ (width, 1)
        size, offset = (len(anchors), rows, columns, channels), self._flat.storage_offset()
        step = anchors.step[0] * width + anchors.step[1] if anchors.step else -1
        if step >= 0 and starts[0] >= 0 and starts[-1] + (rows - 1) * width + columns <= cells:
            strides = (step * channels, width * channels, channels, 1)
            cut = self._flat.as_strided(size, strides, offset + int(starts[0]) * channels)
            return cut.permute(0, 3, 1, 2)
        lines = (starts[:, None] + np.arange(rows) * width).ravel()
        # Lines that run past the storage's ends, at two of the corners, are gathered cell by cell.
        whole = (lines >= 0) & (lines + columns <= cells)
        awkward = np.flatnonzero(~whole & (lines + columns > 0) & (lines < cells))
        if columns <= cells:
            every = self._flat.as_strided((cells - columns + 1, columns * channels), (channels, 1))
            cut = every.index_select(0, to_device(lines * whole, every)).view(-1, *size[2:])
        else:
            cut = self._flat.new_zeros(len(lines), *size[2:])
        if len(awkward):
            places = (lines[awkward, None] + np.arange(columns)).clip(0, cells - 1)
            cut[to_device(awkward, cut)] = self._flat.view(-1, channels)[to_device(places, cut)]
        return cut.view(size).permute(0, 3, 1, 2)
