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
            return self.values[window.index(self.window)]
        values = zeros(self.values, self.values.shape[1], window)
        if common.area:
            values[common.index(window)] = self.values[common.index(self.window)]
        return values

    def take(self, window: Window) -> Tensor:
        """The values in another window, free to be overwritten."""
        is_view = window.clip(self.window) == window
        return self.over(window).clone() if is_view and self.shared else self.over(window)

    def added_to(self, tensor: Tensor) -> Tensor:
        """A whole perturbed copy of `tensor` for each sample."""
        whole = tensor.expand(len(self.anchors), -1, -1, -1)
        whole = whole.clone(memory_format=torch.channels_last)
        bounds = Window.of(tensor.shape)
        for sample, (row, column) in enumerate(self.anchors.cells.tolist()):
            placed = self.window.shift(row, column)
            inside = placed.clip(bounds)
            if inside.area:
                whole[sample][inside.index(bounds)] += self.values[sample][inside.index(placed)]
        return whole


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
            outside = torch.from_numpy((cells < 0) | (cells >= size)).to(values.device)
            strip.masked_fill_(outside[:, None].unsqueeze(3 - axis), fill)
    return values


class Sheet:
    """A [1, C, H, W] tensor laid out so that windows can be cut from it, mostly without a copy.

    Where a window hangs over the edge it holds arbitrary values, which the caller must mask.
    """

    def __init__(self, tensor: Tensor) -> None:
        _, self._channels, self._height, self._width = tensor.shape
        self._flat = tensor.detach().permute(0, 2, 3, 1).contiguous().view(-1)
        self._slack = 0  # spare rows above and below

    @property
    def tensor(self) -> Tensor:
        rows = self._flat.view(1, -1, self._width, self._channels)
        return rows[:, self._slack : self._slack + self._height].permute(0, 3, 1, 2)

    def cut(self, anchors: Anchors, window: Window) -> Tensor:
        """The windows as [B, C, h, w]. Do not write to them."""
        channels, width = self._channels, self._width
        first = (anchors.low[0] + window.top) * width + anchors.low[1] + window.left
        last = (anchors.high[0] + window.bottom - 1) * width + anchors.high[1] + window.right
        self._reserve(-(-max(-first, last - self._height * width) // width))
        start = (self._slack + window.top) * width + window.left
        size, strides = (*window.shape, channels), (width * channels, channels, 1)
        offset = self._flat.storage_offset()
        step = anchors.step[0] * width + anchors.step[1] if anchors.step else -1
        if step >= 0:
            row, column = anchors.cells[0].tolist()
            offset += (start + row * width + column) * channels
            cut = self._flat.as_strided((len(anchors), *size), (step * channels, *strides), offset)
        else:
            starts = anchors.cells @ (width, 1) + start
            every = self._flat.as_strided((starts.max() + 1, *size), (channels, *strides), offset)
            cut = torch.stack([every[index] for index in starts.tolist()])
        return cut.permute(0, 3, 1, 2)

    def _reserve(self, rows: int) -> None:
        if rows > self._slack:
            more = (2 * rows - self._slack) * self._width * self._channels
            self._flat = torch.nn.functional.pad(self._flat, (more, more))
            self._slack = 2 * rows
