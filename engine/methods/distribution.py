"""How relevance is distributed: against the shoreline, between settings, and per scene."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy import ndimage, stats

from ...window import Window
from .scene import BLOCK, Reader

MAX_DISTANCE = 64
DISTANCE_EDGES = np.linspace(-MAX_DISTANCE, MAX_DISTANCE, 33)
RELEVANCE_EDGES = np.linspace(-1, 1, 22)
SAMPLE_PIXELS = 1 << 18
TOP_SHARE = 0.1
PROPERTIES = (
    "coverage",
    "largest_component",
    "shape_complexity",
    "mean_on_class",
    "std_on_class",
    "mean_on_background",
    "std_on_background",
)


def sampled(read: Reader, scene: Window) -> np.ndarray:
    """A layer's values on a regular grid of pixels, which is all of them on a chip."""
    step = math.ceil(math.sqrt(scene.area / SAMPLE_PIXELS))
    parts = [
        read(w)[-w.top % step :: step, -w.left % step :: step].ravel() for w in scene.blocks(BLOCK)
    ]
    return np.concatenate(parts)


def signed_distance(area: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """To the nearest valid pixel on the other side of the area's edge; negative inside."""

    def distance_to(others: np.ndarray) -> np.ndarray:
        return np.asarray(
            ndimage.distance_transform_edt(~others) if others.any() else np.full(area.shape, np.inf)
        )

    distance = np.where(area, -distance_to(valid & ~area), distance_to(area))
    return distance.clip(-MAX_DISTANCE, MAX_DISTANCE)


def distances(area: Reader, valid: Reader, scene: Window) -> Reader:
    def read(window: Window) -> np.ndarray:
        wider = window.grow(MAX_DISTANCE).clip(scene)
        return signed_distance(area(wider), valid(wider))[window.index_in(wider)]

    return read


def strength(relevance: np.ndarray) -> float:
    """What counts as strong on one map. Dividing by it removes the advantage of large regions."""
    sizes = abs(relevance[np.isfinite(relevance) & (relevance != 0)])
    return float(np.percentile(sizes, 95)) if len(sizes) else 1.0


def histogram(relevance: np.ndarray, distance: np.ndarray) -> np.ndarray:
    """[distance, relevance] shares of the pixels, with relevance in units of its strength."""
    known = np.isfinite(relevance)
    scaled = (relevance[known] / strength(relevance)).clip(-1, 1)
    counts = np.histogram2d(distance[known], scaled, (DISTANCE_EDGES, RELEVANCE_EDGES))[0]
    return np.asarray(counts / max(known.sum(), 1))


def agreement(maps: Sequence[np.ndarray]) -> dict[tuple[int, int], tuple[float, float, float]]:
    """For each pair: rank correlation, sign agreement, and overlap of the top tenth."""
    known = np.isfinite(maps).all(0)
    values = [relevance[known] for relevance in maps]
    if known.sum() < 2:
        return {}
    ranks = [stats.rankdata(relevance) for relevance in values]
    count = math.ceil(TOP_SHARE * known.sum())
    tops = [np.argsort(-relevance, kind="stable")[:count] for relevance in values]
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations, found = np.corrcoef(ranks), {}
        for one, other in itertools.combinations(range(len(maps)), 2):
            active = (values[one] != 0) | (values[other] != 0)
            same = (np.sign(values[one]) == np.sign(values[other]))[active].sum() / active.sum()
            shared = len(np.intersect1d(tops[one], tops[other], assume_unique=True)) / count
            found[one, other] = float(correlations[one, other]), float(same), shared
    return found


def scene_properties(
    area: np.ndarray, valid: np.ndarray, relevance: np.ndarray
) -> dict[str, float]:
    """Components are 8-connected, and a perimeter counts pixel sides, so a square scores 16."""
    labels, count = ndimage.label(area, np.ones((3, 3)))
    sizes, padded = np.bincount(labels.ravel())[1:], np.pad(area, 1)
    open_sides = sum(
        ~np.roll(padded, shift, axis)[1:-1, 1:-1] * 1 for shift in (1, -1) for axis in (0, 1)
    )
    perimeters = np.bincount(labels.ravel(), np.ravel(open_sides))[1:]
    pixels = max(valid.sum(), 1)
    values = [
        area.sum() / pixels,
        sizes.max(initial=0) / pixels,
        np.mean(perimeters**2 / sizes) if count else np.nan,
    ]
    for part in (area, valid & ~area):
        known = relevance[part & np.isfinite(relevance)]
        values += [known.mean(), known.std()] if len(known) else [np.nan, np.nan]
    return dict(zip(PROPERTIES, map(float, values), strict=True))
