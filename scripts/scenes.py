"""Scenes for the demo, the tests and the benchmarks: simulated ones, and mosaics of real tiles."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from PIL import Image
from scipy import ndimage

DATA = Path(os.environ.get("WHYMAP_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
UTM = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)}
DRONE = {"crs": "EPSG:32608", "transform": rasterio.Affine(0.02, 0, 378_000, 0, -0.02, 6_524_000)}
LOOKS = 4.4  # of a Sentinel-1 GRD product


def save(path: Path, pixels: np.ndarray, names: Sequence[str] = (), **profile: Any) -> Path:
    pixels = pixels.reshape(-1, *pixels.shape[-2:])
    size = dict(zip(("count", "height", "width"), pixels.shape, strict=True))
    profile = {"driver": "GTiff", "dtype": pixels.dtype, **UTM, **size, **profile}
    with rasterio.open(path, "w", **profile) as dataset:
        dataset.write(pixels)
        for band, name in enumerate(names, 1):
            dataset.set_band_description(band, name)
    return path


def _smooth(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.standard_normal(shape), sigma)
    return np.asarray(noise / noise.std())


def simulated_flood(side: int = 512, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """VV and VH in dB of a river and ponds among fields, with gamma speckle; and the water."""
    rng, shape = np.random.default_rng(seed), (side, side)
    rows, columns = np.indices(shape)
    river = abs(rows - side / 2 - side / 7 * np.sin(columns / 55 + seed) - (columns - side / 2) / 4)
    rough = _smooth(rng, shape, 5)
    water = (river + 2 * rough < 13) | (_smooth(rng, shape, 20) + rough / 8 - river / 400 > 1.2)
    seeds = rng.random(shape) > 1 / 1500
    fields = rng.normal(0, 1.5, shape)[tuple(ndimage.distance_transform_edt(seeds, None, 0, 1))]
    land = np.array([-9.5, -16])[:, None, None] + fields + _smooth(rng, shape, 2) / 2
    power = 10 ** (np.where(water, np.array([-20, -27])[:, None, None], land) / 10)
    speckle = rng.gamma(LOOKS / 2, 2 / LOOKS, power.shape)
    blurred = ndimage.gaussian_filter(power * speckle, (0, 0.55, 0.55))
    return (10 * np.log10(blurred)).astype(np.float32), water


def simulated_colony(side: int = 640, seed: int = 0) -> np.ndarray:
    """An 8-bit picture of ice floes on dark water, with a seal-shaped body on every third."""
    rng, shape = np.random.default_rng(seed), (side, side)
    rows, columns = np.indices(shape)
    picture = np.array([70.0, 92, 96])[:, None, None] + 3 * _smooth(rng, shape, 6)
    edge, grain = _smooth(rng, shape, 12), 7 * _smooth(rng, shape, 2) + 8 * _smooth(rng, shape, 9)
    centres = np.mgrid[107:side:213, 107:side:213].reshape(2, -1).T
    for number, (row, column) in enumerate(centres + rng.uniform(-15, 15, centres.shape)):
        down, across = rows - row, columns - column
        ice = ((rng.uniform(70, 95) + 9 * edge - np.hypot(down, across)) / 3).clip(0, 1)
        picture += ice * (np.array([205, 216, 224])[:, None, None] + grain - picture)
        if number % 3 == number // 3 % 3:
            turn = rng.uniform(0, np.pi)
            along = (across * np.cos(turn) + down * np.sin(turn)) / 40
            width = 14 * np.sqrt(np.maximum(1 - along**2, 1e-6)) * (1 + 0.3 * along)
            off = abs(down * np.cos(turn) - across * np.sin(turn))
            fur = np.array([88, 80, 74])[:, None, None] * (1.15 - (off / 22) ** 2) + grain / 2
            picture += ((width - off) / 1.5).clip(0, 1) * (fur - picture)
    return np.asarray(picture + rng.normal(0, 1.5, picture.shape)).clip(0, 255).astype(np.uint8)


def seal_tiles(count: int, seed: int = 0) -> list[Path]:
    """From the validation folder, whose tiles are not augmented."""
    tiles = sorted(DATA.glob("seals/valid/images/*.jpg"))
    return [tiles[index] for index in np.random.default_rng(seed).permutation(len(tiles))[:count]]


def seal_mosaic(rows: int, columns: int, seed: int = 0) -> np.ndarray:
    tiles = [np.asarray(Image.open(path)) for path in seal_tiles(rows * columns, seed)]
    strips = [np.hstack(tiles[row * columns : (row + 1) * columns]) for row in range(rows)]
    return np.vstack(strips).transpose(2, 0, 1)
