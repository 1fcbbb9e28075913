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
PRODUCT_COST, WEIGHT_COST, CHANNEL_COST = 1.4, 12, 2400
WORTHWHILE_SHARE = 0.85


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
def _transforms(taps: int) -> tuple[Tensor, Tensor, Tensor]:
    """For flattened tiles: of the input, of the kernel, and back to the output."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    axes = np.linalg.inv(evaluation(SIDE)).T, evaluation(taps), evaluation(SIDE + 1 - taps).T
    inputs, kernel, outputs = (torch.from_numpy(np.kron(one, one)).float() for one in axes)
    return inputs, kernel, outputs


class Winograd:
    """A square kernel [K, C, taps, taps] at stride 1, without padding."""

    def __init__(self, weight: Tensor) -> None:
        outputs, inputs, self._taps, _ = weight.shape
        self._step = SIDE + 1 - self._taps
        self._into, kernel, self._back = _transforms(self._taps)
        flat = weight.permute(2, 3, 1, 0).reshape(self._taps**2, -1)
        self._weight = (kernel @ flat).view(SIDE**2, inputs, outputs)

    def __call__(self, patch: Patch, read: Window) -> Tensor:
        step, channels = self._step, patch.values.shape[1]
        height, width = (side + 1 - self._taps for side in read.shape)
        ends = read.bottom + -height % step, read.right + -width % step
        values = patch.over(Window(*read[:2], *ends))
        tiles = values.unfold(2, SIDE, step).unfold(3, SIDE, step).permute(4, 5, 0, 2, 3, 1)
        count, rows, columns = tiles.shape[2:5]
        spectra = (self._into @ tiles.reshape(SIDE**2, -1)).view(SIDE**2, -1, channels)
        result = self._back @ torch.bmm(spectra, self._weight).view(SIDE**2, -1)
        cells = result.view(step, step, count, rows, columns, -1).permute(2, 3, 0, 4, 1, 5)
        joined = cells.reshape(count, rows * step, columns * step, -1)
        return joined[:, :height, :width].permute(0, 3, 1, 2)
