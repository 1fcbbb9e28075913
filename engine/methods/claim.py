"""CLAIM: features are nudged up and down, and grouped by how the score responds."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans

from .regions import Region
from .scene import Block, Scene

FIT_SAMPLE = 200_000
SAME_RESPONSE = 1e-3  # centroids nearer than this share of the largest differ only by rounding


@dataclass(frozen=True)
class Nudge:
    """Variants run through the steps -K..-1, 1..K, for each band in turn if `per_band`."""

    step: np.ndarray
    steps: int
    per_band: bool
    pointwise = True

    @property
    def multiples(self) -> list[int]:
        return [j for j in range(-self.steps, self.steps + 1) if j]

    @property
    def variants(self) -> int:
        return 2 * self.steps * (len(self.step) if self.per_band else 1)

    def __call__(self, scene: Scene, region: Region, block: Block, variant: int) -> np.ndarray:
        band, index = divmod(variant, 2 * self.steps)
        step = self.step * (np.arange(len(self.step)) == band) if self.per_band else self.step
        return np.asarray(block.pixels + self.multiples[index] * step[:, None, None])


def macro_features(points: np.ndarray, clusters: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's group, from 0 by falling norm, and the centroids: fewer if responses repeat."""
    scale = abs(points).max()
    sample, weights = points / scale, None
    if len(points) > FIT_SAMPLE:
        # The few strong responses matter most: all are kept, and the rest stand in for many.
        order = np.argsort(-np.einsum("ij,ij->i", points, points), kind="stable")
        half = FIT_SAMPLE // 2
        rest = np.random.default_rng(seed).choice(order[half:], half, replace=False)
        sample = sample[np.concatenate([order[:half], rest])]
        weights = np.repeat([1, (len(points) - half) / half], half)
    for count in range(min(clusters, len(sample)), 0, -1):
        with warnings.catch_warnings(action="ignore"):  # of repeated points, which is checked here
            fitted = KMeans(count, n_init=10, random_state=seed).fit(sample, sample_weight=weights)
        if count == 1 or pdist(fitted.cluster_centers_).min() > SAME_RESPONSE:
            break
    order = np.argsort(-np.linalg.norm(fitted.cluster_centers_, axis=1))
    groups = np.argsort(order)[fitted.predict(points / scale)]
    return groups, fitted.cluster_centers_[order] * scale
