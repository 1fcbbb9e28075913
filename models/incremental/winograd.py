"""Convolutions of wide layers with a quarter of the multiplications (Lavin and Gray, 2016).

PyTorch's CPU kernels multiply every tap. The method rounds more coarsely, about 1e-6 of its input,
which is harmless here because that input is a change and not the whole activation.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ...window import Window
from .patches import Patch

POINTS = (0, 1, -1, 0.5, -2)  # with infinity, the six at which tiles are multiplied
SIDE = len(POINTS) + 1
LARGEST_LAYER = 512**2  # inputs times outputs; a transformed kernel takes 144 bytes for each
# Measured costs, in multiplications of a plain convolution.
PRODUCT_COST, WEIGHT_COST, CHANNEL_COST = 1.3, 12, 1700
WORTHWHILE_SHARE = 0.85
CACHED_TILES = 100  # about as many are transformed at a time


def pays(kernel: Sequence[int], count: int, shape: tuple[int, int]) -> bool:
    """For `count` outputs of `shape`, with a kernel of [K, C, rows, columns]."""
    outputs, inputs, taps, other_taps = kernel
    if taps != other_taps or taps not in (2, 3) or inputs * outputs > LARGEST_LAYER:
        return False
    tiles = count * math.prod(-(-side // (SIDE + 1 - taps)) for side in shape)
    products = SIDE**2 * inputs * outputs * (PRODUCT_COST * tiles + WEIGHT_COST)
    cost = products + CHANNEL_COST * tiles * (inputs + outputs)
    return cost < WORTHWHILE_SHARE * count * math.prod(shape) * math.prod(kernel)


@functools.cache
def _transforms(taps: int) -> list[Tensor]:
    """Along one axis of a tile: of the input, of the kernel, and back to the output."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(SIDE)).T, evaluation(taps), evaluation(SIDE + 1 - taps).T
    return [torch.tensor(matrix, dtype=torch.float32).contiguous() for matrix in matrices]


def _along_both(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Transforms the first two axes, and flattens the rest."""
    side = len(tiles)
    return matrix @ (matrix @ tiles.reshape(side, -1)).view(len(matrix), side, -1)


class Winograd:
    """A square kernel [K, C, taps, taps] at stride 1, without padding."""

    def __init__(self, weight: Tensor) -> None:
        outputs, inputs, self._taps, _ = weight.shape
        self._step = SIDE + 1 - self._taps
        self._into, kernel, self._back = _transforms(self._taps)
        self._weight = _along_both(kernel, weight.permute(2, 3, 1, 0)).view(-1, inputs, outputs)

    def __call__(self, patch: Patch, read: Window) -> Tensor:
        step, (_, inputs, outputs) = self._step, self._weight.shape
        height, width = (side + 1 - self._taps for side in read.shape)
        values = patch.over(
            Window(*read[:2], read.bottom + -height % step, read.right + -width % step)
        )
        tiles = values.unfold(2, SIDE, step).unfold(3, SIDE, step).permute(4, 5, 0, 2, 3, 1)
        count, rows, columns = tiles.shape[2:5]
        result = values.new_empty(count, rows, step, columns, step, outputs)
        parts = max(min(count * rows * columns // CACHED_TILES, count), 1)
        for part, cells in zip(tiles.chunk(parts, 2), result.chunk(parts), strict=True):
            spectra = _along_both(self._into, part).view(SIDE**2, -1, inputs)
            products = torch.bmm(spectra, self._weight).view(SIDE, SIDE, -1)
            found = _along_both(self._back, products).view(step, step, -1, rows, columns, outputs)
            cells.copy_(found.permute(2, 3, 0, 4, 1, 5))
        return result.flatten(3, 4).flatten(1, 2)[:, :height, :width].permute(0, 3, 1, 2)
