"""Per-band statistics of a whole scene, over its valid pixels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .scene import BLOCK, Reader, Scene


@dataclass(frozen=True)
class BandStatistics:
    count: int
    mean: np.ndarray
    std: np.ndarray
    minimum: np.ndarray


def band_statistics(scene: Scene, where: Reader | None = None) -> BandStatistics:
    """With no pixel to count, the mean and the standard deviation are 0."""
    count, sums, squares = 0, np.zeros(scene.bands), np.zeros(scene.bands)
    minimum = np.full(scene.bands, np.inf)
    for window in scene.window.blocks(BLOCK):
        pixels, valid = scene.read(window)
        chosen = valid if where is None else valid & where(window)
        count += int(chosen.sum())
        for band, plane in enumerate(pixels):
            values = plane[chosen].astype(np.float64)
            sums[band] += values.sum()
            squares[band] += np.square(values).sum()
            minimum[band] = values.min(initial=minimum[band])
    mean = sums / max(count, 1)
    std = np.sqrt(np.maximum(squares / max(count, 1) - mean**2, 0))
    return BandStatistics(count, mean, std, minimum)
