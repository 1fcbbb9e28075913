"""What an occluded region is replaced with."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ...errors import InputError
from ...window import Window
from .regions import Region
from .scene import Block, Scene

# Gives values that broadcast to the block, which is the region's box; only the mask is used.
Fill = Callable[[Scene, Region, Block, np.random.Generator], np.ndarray]
PATCH_ATTEMPTS = 64


@dataclass(frozen=True)
class Occlusion:
    """A perturbation with one variant for each repeat of a random fill."""

    fill: Fill | np.ndarray
    variants: int
    seed: int

    @property
    def pointwise(self) -> bool:
        return isinstance(self.fill, np.ndarray)

    def __call__(self, scene: Scene, region: Region, block: Block, variant: int) -> np.ndarray:
        if isinstance(self.fill, np.ndarray):
            return self.fill[:, None, None]
        return self.fill(
            scene, region, block, np.random.default_rng([self.seed, region.id, variant])
        )


def local_sample(
    margin: int, scene: Scene, region: Region, block: Block, rng: np.random.Generator
) -> np.ndarray:
    pixels, valid = scene.read(region.window.grow(margin))
    inside = np.pad(region.mask, margin)
    near = True if region.mask.all() else ndimage.maximum_filter(inside, 2 * margin + 1)
    ring = valid & near & ~inside
    values = pixels[:, ring if ring.any() else valid].astype(np.float64)
    return rng.normal(values.mean(1), values.std(1))[:, None, None]


def shuffle(scene: Scene, region: Region, block: Block, rng: np.random.Generator) -> np.ndarray:
    mask, pixels = region.mask & block.valid, block.pixels.copy()
    pixels[:, mask] = block.pixels[:, mask][:, rng.permutation(int(mask.sum()))]
    return pixels


def patch(
    donors: Sequence[Scene], scene: Scene, region: Region, block: Block, rng: np.random.Generator
) -> np.ndarray:
    """From one of the donors, or else from a part of the scene that does not touch the region."""
    shape, needed = np.array(region.window.shape), region.mask & block.valid
    best, best_cover = None, 0
    for _ in range(PATCH_ATTEMPTS):
        source = donors[int(rng.integers(len(donors)))] if donors else scene
        room = np.array(source.window.shape) - shape
        if room.min() < 0:
            continue
        window = Window.of(region.window.shape).shift(*rng.integers(room + 1).tolist())
        if not donors and window.clip(region.window).area:
            continue
        drawn = source.read(window)
        if (cover := int(drawn.valid[needed].sum())) > best_cover:
            best, best_cover = drawn, cover
        if best_cover == needed.sum():
            break
    if best is None:
        raise InputError(
            f"There is no other patch of {shape[0]} x {shape[1]} px with data to copy: "
            "choose a smaller size or another fill, or name other rasters for patches."
        )
    return np.where(best.valid, best.pixels, best.pixels[:, best.valid].mean(1)[:, None, None])
