"""Turns the user's files into the scene that a model sees."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...catalog.common import RADAR_UNITS
from ...errors import InputError
from ...models.card import Card
from ...window import Window
from ..methods.scene import Block, CroppedScene, ResampledScene, Scene
from .bands import RGB, choose_bands
from .grid import Grid
from .rasters import Band, RasterFile, read_bands, sample_windows
from .units import Conversion, medians, radar_units, white_level

RESOLUTION_TOLERANCE = 0.05
MAX_ENLARGEMENT = 16


class RasterScene(Scene):
    def __init__(self, bands: list[Band], conversion: Conversion) -> None:
        self.bands, self.window = len(bands), Window.of(bands[0].file.grid.shape)
        self.divisor = 255 if conversion.is_colour else 1
        self._bands, self._conversion = bands, conversion

    def read_inside(self, window: Window) -> Block:
        values, missing = read_bands(self._bands, window)
        nodata = self._conversion.nodata(values, missing)
        pixels = self._conversion.apply(values)
        if nodata.any():
            pixels[:, nodata] = 0
        return Block(pixels, ~nodata)


@dataclass
class Reading:
    """`scene` lies on `grid`, at the model's resolution. Outputs go on `output_grid`."""

    scene: Scene
    grid: Grid
    native: Scene
    output_grid: Grid
    record: dict[str, Any]
    conversion: Conversion
    dtype: np.dtype[Any]  # in which the pixels can be stored again without loss


def open_rasters(sources: list[Any], nodata: float | None = None) -> list[RasterFile]:
    files = [RasterFile(source) for source in sources]
    for file in files:
        if not file.grid.matches(files[0].grid):
            raise InputError(
                f"{file.name} and {files[0].name} lie on different grids: align them first."
            )
        for band in file.bands if nodata is not None else []:
            file.source.setdefault("nodata", {}).setdefault(str(band.index), []).append(
                [nodata] * 2
            )
    return files


def read_for_model(
    files: list[RasterFile],
    channels: int,
    card: Card,
    options: dict[str, Any],
    log: Callable[[str], None],
    window: Window | None = None,
) -> Reading:
    def brightness(bands: list[Band]) -> np.ndarray:
        middle = medians(sample := _sample(bands))
        units = radar_units(bands, sample) if options["units"] == "auto" else options["units"]
        return Conversion(units, "db").apply(middle)

    available = [band for file in files for band in file.bands]
    bands = choose_bands(available, channels, card.bands, options["band_order"], brightness, log)
    conversion = _conversion(bands, card, options)
    names = card.bands or [band.name or "unnamed" for band in bands]
    uses = ", ".join(f"{band} ({name})" for band, name in zip(bands, names, strict=True))
    log(f"The model gets {uses}. The values {conversion}.")
    native: Scene = RasterScene(bands, conversion)
    output_grid = files[0].grid
    if options.get("extent"):
        window = output_grid.window_of(options["extent"])
    if window:
        if not window.area:
            raise InputError("The extent lies outside the raster: give it in the raster's own CRS.")
        native, output_grid = CroppedScene(native, window), output_grid.part(window)
    shape = _shape_at(output_grid, card.resolution, log)
    scene = native if shape == output_grid.shape else ResampledScene(native, shape)
    record = {
        "bands": [str(band) for band in bands],
        "values": str(conversion),
        "size": list(shape),
    }
    dtype = bands[0].dtype if conversion.is_colour else np.dtype(np.float32)
    grid = output_grid.part(native.window, shape)
    return Reading(scene, grid, native, output_grid, record, conversion, dtype)


def _sample(bands: list[Band]) -> np.ndarray:
    """[bands, N] values from all over the raster, NaN where declared nodata."""
    for windows in sample_windows(bands[0].file.grid.shape):
        parts = [read_bands(bands, window) for window in windows]
        sample = np.hstack([np.where(gaps, np.nan, v).reshape(len(bands), -1) for v, gaps in parts])
        if not np.isnan(medians(sample[:, ::7])).any():
            break
    return sample


def _conversion(bands: list[Band], card: Card, options: dict[str, Any]) -> Conversion:
    stated = None if options["units"] == "auto" else options["units"]
    if card.units in RADAR_UNITS:
        return Conversion(stated or radar_units(bands, _sample(bands), card.bands), card.units)
    if stated:
        raise InputError(
            "The model does not say which radar units it takes, so nothing can be converted: "
            "state them too (--model-units)."
        )
    kind, names = bands[0].dtype, [band.name for band in bands]
    unscaled = card.units is None and card.divisor in (None, 255)
    # A bare model takes floats as they are, but three bands of 16 bits may well be a photo.
    photo = kind == np.uint8 or (
        kind == np.uint16 and len(bands) == 3 and not (card.mean and card.divisor is None)
    )
    photo |= card.divisor == 255 and names == RGB
    if card.units == "8-bit" or options["white_level"] or (unscaled and photo):
        white = options["white_level"] or (
            255 if kind == np.uint8 else white_level(bands, _sample(bands))
        )
        return Conversion(gain=255 / white, is_colour=True)
    like_db = kind.kind == "f" and card.units is None and (medians(_sample(bands)) < -3).all()
    return Conversion("db" if like_db else None)


def _shape_at(grid: Grid, resolution: float | None, log: Callable[[str], None]) -> tuple[int, int]:
    if not resolution:
        return grid.shape
    size = grid.ground_size(np.array([grid.shape[::-1]]) / 2)
    if size is None:
        log(f"The raster has no CRS, so its pixels are taken to be the model's {resolution:g} m.")
        return grid.shape
    height, width = float(size[0][0]), float(size[1][0])
    # Models are trained on geographic grids as they come, with pixels narrower than they are tall.
    factors = (
        np.array([height, height if grid.crs and grid.crs.is_geographic else width]) / resolution
    )
    if abs(factors - 1).max() <= RESOLUTION_TOLERANCE:
        return grid.shape
    if not factors.max() <= MAX_ENLARGEMENT:
        raise InputError(
            f"The raster's pixels are {height:.3g} m and the model expects {resolution:g} m: "
            "check the raster's CRS, or set the model's resolution to 0 to use it as it is."
        )
    log(f"Pixels of {height:.3g} m are resampled to the model's {resolution:g} m.")
    rows, columns = np.maximum(np.round(factors * grid.shape), 1).astype(int).tolist()
    return rows, columns
