"""Raster files as bands of physical values, with NaN for whatever the file marks as nodata."""

from __future__ import annotations

import itertools
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from ...errors import InputError, first_line
from ...window import Window
from .grid import Grid

MAX_BANDS = 1024
RASTER_SUFFIXES = {".tif", ".tiff", ".vrt", ".jpg", ".jpeg", ".png", ".jp2", ".img"}
POLARISATION = re.compile(r"(?<![a-z])(vv|vh|hh|hv)(?![a-z])")
COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)


class RasterFile:
    """`source` is a path, or what a QGIS layer adds to one: {path, crs, nodata, file_nodata}."""

    def __init__(self, source: str | dict[str, Any]) -> None:
        self.source: dict[str, Any] = source if isinstance(source, dict) else {"path": str(source)}
        self.path: str = self.source["path"]
        self.name = re.split(r"[/\\]", self.path)[-1]
        try:
            with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
                self.dataset = dataset = rasterio.open(self.path)
        except RasterioError as error:
            raise InputError(
                f"{self.name} cannot be read as a raster ({first_line(error)}): "
                "choose a GeoTIFF or another file that GDAL opens."
            ) from error
        if not dataset.count:
            parts = ", ".join(dataset.subdatasets[:8])
            raise InputError(f"{self.name} holds several rasters: give one of {parts}.")
        if dataset.count > MAX_BANDS:
            raise InputError(f"{self.name} has {dataset.count} bands and the limit is {MAX_BANDS}.")
        if any("complex" in kind for kind in dataset.dtypes):
            raise InputError(f"{self.name} holds complex numbers: convert it to backscatter first.")
        self.grid = Grid.of(dataset, self.source.get("crs"))
        self.bands = [Band(self, index) for index in dataset.indexes]

    def __reduce__(self) -> tuple[Any, ...]:
        path = os.path.abspath(self.path) if os.path.exists(self.path) else self.path
        return RasterFile, ({**self.source, "path": path},)

    def read(self, indexes: list[int], window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Stored values as [bands, h, w], and for each whether it is nodata."""
        dataset, area = self.dataset, ((window.top, window.bottom), (window.left, window.right))
        try:
            stored = dataset.read(indexes, window=area)
            missing = ~np.isfinite(stored)
            for alpha in (b.index for b in self.bands if b.is_alpha and b.index not in indexes):
                missing |= dataset.read(alpha, window=area) == 0
            flags = dataset.mask_flag_enums[indexes[0] - 1]
            if MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
                missing |= dataset.read_masks(indexes[0], window=area) == 0
        except RasterioError as error:
            raise InputError(
                f"{self.name} is damaged ({first_line(error.__cause__ or error)}): get a fresh "
                "copy."
            ) from error
        for plane, flagged, index in zip(stored, missing, indexes, strict=True):
            ranges = list(self.source.get("nodata", {}).get(str(index), []))
            tagged = dataset.nodatavals[index - 1]
            ranges += [(tagged, tagged)] * (
                tagged is not None and self.source.get("file_nodata", True)
            )
            for low, high in ranges:
                with np.errstate(over="ignore"):
                    flagged |= (plane >= low) & (plane <= high)
        return stored, missing


@dataclass(frozen=True)
class Band:
    file: RasterFile
    index: int

    @property
    def is_alpha(self) -> bool:
        return bool(self.file.dataset.colorinterp[self.index - 1] == ColorInterp.alpha)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values as they are read: float once a scale or offset applies."""
        scaled = self.scaling != (1, 0)
        return np.dtype(np.float32 if scaled else self.file.dataset.dtypes[self.index - 1])

    @property
    def scaling(self) -> tuple[float, float]:
        return self.file.dataset.scales[self.index - 1], self.file.dataset.offsets[self.index - 1]

    @property
    def name(self) -> str | None:
        """In lower case: a polarisation if one is named, else the colour or the description."""
        dataset = self.file.dataset
        description = (dataset.descriptions[self.index - 1] or "").strip().lower()
        file_name = self.file.name.lower() if dataset.count == 1 else ""
        for text in (description, file_name):
            if len(found := set(POLARISATION.findall(text))) == 1:
                return str(found.pop())
        colour = dataset.colorinterp[self.index - 1]
        if description in ("red", "green", "blue") or colour not in COLOURS:
            return description or None
        return str(colour.name)

    def __str__(self) -> str:
        return f"band {self.index} of {self.file.name}"


def read_bands(bands: list[Band], window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Float32 values with scale and offset applied, and for each whether it is nodata."""
    values = np.empty((len(bands), *window.shape), np.float32)
    missing = np.empty(values.shape, bool)
    for file in dict.fromkeys(band.file for band in bands):
        places = [place for place, band in enumerate(bands) if band.file is file]
        with np.errstate(over="ignore"):
            values[places], missing[places] = file.read([bands[p].index for p in places], window)
    for plane, band in zip(values, bands, strict=True):
        if band.scaling != (1, 0):
            plane[:] = plane.astype(np.float64) * band.scaling[0] + band.scaling[1]
    return values, missing


def sample_windows(shape: tuple[int, int]) -> Iterator[list[Window]]:
    """Ever denser samples of a raster, for as long as the caller finds no data in them."""
    whole, side = Window.of(shape), 128
    if whole.area > 1 << 20:
        tops, lefts = (
            np.linspace(0, max(length - side, 0), 6, dtype=int).tolist() for length in shape
        )
        yield [
            Window(0, 0, side, side).shift(*at).clip(whole) for at in itertools.product(tops, lefts)
        ]
    for window in whole.blocks(1024):
        yield [window]


def rasters_in(sources: list[Any]) -> list[Any]:
    """The sources, with each folder replaced by the rasters in it."""
    found = []
    for source in sources:
        if isinstance(source, str) and os.path.isdir(source):
            files = sorted(p for p in Path(source).iterdir() if not p.name.startswith("."))
            inside = [str(path) for path in files if path.suffix.lower() in RASTER_SUFFIXES]
            if not inside:
                raise InputError(
                    f"The folder {source} holds no raster: choose the one with the images."
                )
            found += inside
        else:
            found.append(source)
    return found
