"""The default inpainter: a quilt of patches from nearby, blended in the gradient domain."""

from __future__ import annotations

import numpy as np
from scipy import fft, ndimage, sparse
from scipy.sparse.linalg import splu

from ...window import Window
from ..methods.scene import Block

NEIGHBOURS = ((0, 1), (1, 0), (0, -1), (-1, 0))
LEVEL_FORGIVEN = 0.6  # of a patch's difference in mean level, since the blending removes that
GUIDE_WEIGHT = 0.5  # without a guide, a floe's edge can run on and open water in its middle
REUSE_PENALTY = 0.5  # against copying one spot many times, which would show as a pattern
ROUGHNESS_WEIGHT = 3.0  # a plain squared difference prefers smooth patches, and so blurs


class PatchInpainter:
    def margin(self, side: int) -> int:
        return int(np.clip(1.2 * side, 24, 160))

    def paint(self, block: Block, hole: np.ndarray, prompt: str, seed: int) -> np.ndarray:
        known = block.valid & ~hole
        if not known.any() or not hole.any():
            return block.pixels
        radius = int(np.clip(np.sqrt(hole.sum()) / 5, 4, 14))
        sources = _quilt(block.pixels, hole, known, radius, np.random.default_rng(seed))
        return _blend(block.pixels, hole, known, sources)


def _features(pixels: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The bands, and how rough the image is around each pixel."""
    grey, weight = pixels.mean(0) * known, known.astype(np.float32)

    def blurred(values: np.ndarray, sigma: float) -> np.ndarray:
        total = ndimage.gaussian_filter(values * weight, sigma)
        return np.asarray(total / np.maximum(ndimage.gaussian_filter(weight, sigma), 1e-6))

    roughness = ROUGHNESS_WEIGHT * blurred(abs(grey - blurred(grey, 1.5)), 2)
    features = np.concatenate([pixels, roughness[None]]).astype(np.float64)
    return np.asarray((features - features[:, known].mean(1)[:, None, None]) * known)


def _guide(features: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The known pixels, and between them a smooth blend of the nearest."""
    stack = np.concatenate([features, known[None]]).astype(np.float32)
    spread = sum(
        ndimage.uniform_filter(ndimage.uniform_filter(stack, (1, side, side)), (1, side, side))
        / side**2
        for side in (9, 27, 81)
    )
    spread = np.asarray(spread)
    return np.where(known, features, spread[:-1] / np.maximum(spread[-1], 1e-9))


def _quilt(
    pixels: np.ndarray, hole: np.ndarray, known: np.ndarray, radius: int, rng: np.random.Generator
) -> np.ndarray:
    """For every pixel, the (row, column) that it is copied from. Known pixels are their own."""
    while not (centres := ndimage.minimum_filter(known, 2 * radius + 3, mode="constant")).any():
        if not radius:
            return np.asarray(ndimage.distance_transform_edt(~known, return_indices=True)[1])
        radius //= 2
    side, shape = 2 * radius + 1, known.shape
    features = _features(pixels, known)
    size = [fft.next_fast_len(length, real=True) for length in shape]
    terms = [*(-2 * features), (features**2).sum(0), features[:-1].mean(0)]
    spectra = fft.rfft2(np.array(terms, np.float32), size)
    rows, columns = np.nonzero(centres)
    # The kernels are flipped, so a patch's sums land on its last pixel.
    ends, spots = (rows + radius) * size[1] + columns + radius, np.flatnonzero(centres)
    canvas = np.pad(_guide(features, known), ((0, 0), (radius, radius), (radius, radius)))
    trust, todo = np.pad(known * 1.0, radius), np.pad(hole, radius)
    sources, used = (
        np.pad(np.indices(shape), ((0, 0), (radius, radius), (radius, radius))),
        np.zeros(shape),
    )
    while todo.any():
        row, column = _next_place(canvas[:-1], trust, todo, radius)
        place = (..., *Window(row, column, row + 1, column + 1).grow(radius).slices)
        seen = np.where(todo[place], GUIDE_WEIGHT, trust[place] > 0)
        target, count = canvas[place] * seen, seen.sum()
        mixed, level = (found.take(ends) for found in _matched(spectra, target, seen, size))
        cost = mixed + (target * canvas[place]).sum()
        cost -= LEVEL_FORGIVEN * len(pixels) * (level - target[:-1].mean(0).sum()) ** 2 / count
        cost = (np.maximum(cost, 0) + 1e-6) * (1 + REUSE_PENALTY * used.take(spots))
        best = np.argmin(cost * rng.uniform(1, 1.05, len(cost)))
        source = Window(rows[best], columns[best], rows[best] + 1, columns[best] + 1).grow(radius)
        fresh = todo[place].copy()
        canvas[place][:, fresh] = features[(..., *source.slices)][:, fresh]
        sources[place][:, fresh] = np.mgrid[source.slices][:, fresh]
        trust[place][fresh] = max(trust[place].sum() / side**2, 1e-6)
        todo[place][fresh] = False
        used[source.slices] += 1
    return sources[:, radius : radius + shape[0], radius : radius + shape[1]]


def _matched(
    spectra: np.ndarray, target: np.ndarray, seen: np.ndarray, size: list[int]
) -> list[np.ndarray]:
    """For every patch: its squared difference from the target but for a constant, and its level."""
    flipped = np.array([*target, seen], np.float32)[:, ::-1, ::-1]
    kernels = fft.fft(fft.rfft(flipped, size[1]), size[0], 1)  # most rows are zero: skip them
    level = spectra[-1] * kernels[-1]
    kernels *= spectra[:-1]
    return [fft.irfft2(spectrum, size, overwrite_x=True) for spectrum in (kernels.sum(0), level)]


def _next_place(
    bands: np.ndarray, trust: np.ndarray, todo: np.ndarray, radius: int
) -> tuple[int, int]:
    """The rim's pixel with most known around it; edges go first, so that they run on."""
    rows, columns = (np.flatnonzero(todo.any(axis)).tolist() for axis in (1, 0))
    near = Window(rows[0], columns[0], rows[-1] + 1, columns[-1] + 1).grow(radius)
    grey, trust, todo = bands[(..., *near.slices)].mean(0), trust[near.slices], todo[near.slices]
    seen = (trust > 0) * 1.0
    support, weight, mean, square = (
        ndimage.uniform_filter(values, 2 * radius + 1, mode="constant")
        for values in (trust, seen, grey * seen, grey**2 * seen)
    )
    weight = np.maximum(weight, 1e-9)
    contrast = np.sqrt(np.maximum(square / weight - (mean / weight) ** 2, 0))
    rim = todo & ndimage.binary_dilation(seen)
    priority = np.where(rim if rim.any() else todo, support * (contrast + contrast.mean()), -np.inf)
    row, column = np.unravel_index(np.argmax(priority), priority.shape)
    return int(row) + near.top, int(column) + near.left


def _blend(
    pixels: np.ndarray, hole: np.ndarray, known: np.ndarray, sources: np.ndarray
) -> np.ndarray:
    """Poisson blending with each pixel's gradients as at its source, so no seam is left."""
    places, count = np.array(np.nonzero(hole)), int(hole.sum())
    limit = np.array(hole.shape)[:, None] - 1
    number = np.full(hole.shape, -1)
    number[hole] = np.arange(count)

    def slope(at: np.ndarray, step: np.ndarray) -> np.ndarray:
        origin = sources[:, at[0], at[1]]
        beside = tuple((origin + step).clip(0, limit))
        return np.asarray(
            (pixels[:, origin[0], origin[1]] - pixels[:, beside[0], beside[1]]) * known[beside]
        )

    # A weak pull towards the copied values keeps a hole with no known rim solvable.
    degree = np.full(count, 1e-4)
    wanted = 1e-4 * pixels[:, sources[0][hole], sources[1][hole]].astype(np.float64)
    links = []
    for step in np.array(NEIGHBOURS)[:, :, None]:
        other = (places + step).clip(0, limit)
        exists = (other == places + step).all(0)
        inner, rim = exists & hole[tuple(other)], exists & known[tuple(other)]
        own = slope(places, step)
        wanted += inner * (own - slope(other, -step)) / 2 + rim * (
            own + pixels[:, other[0], other[1]]
        )
        degree += inner | rim
        links.append([np.flatnonzero(inner), number[tuple(other)][inner]])
    pairs = np.concatenate(links, 1)
    laplacian = sparse.diags_array(degree) - sparse.coo_array(
        (np.ones(pairs.shape[1]), tuple(pairs)), (count, count)
    )
    result, usual = pixels.copy(), pixels[:, known]
    result[:, hole] = splu(laplacian.tocsc()).solve(wanted.T).clip(usual.min(1), usual.max(1)).T
    return result
