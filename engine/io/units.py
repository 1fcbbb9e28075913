"""Tells what a raster's numbers are, and converts them to what a model takes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from ...errors import InputError
from .rasters import Band

DECIBELS_PER_DECADE = {"power": 10, "amplitude": 20}
DESCRIPTIONS = {"db": "dB", "power": "linear power", "amplitude": "amplitude"}
NODATA_DB = -99
# Brighter medians, read as power, are what amplitudes look like; whole scenes rarely reach them.
BRIGHTEST_DB = {"vh": -11, "hv": -11, "vv": -5.7, "hh": -4}
HALF_NOISE_FLOOR_DB, LEAST_GAP_DB = -16.5, 4.2


@dataclass(frozen=True)
class Conversion:
    """`source` and `target` are radar units, or both None; `gain` brings colours to 0..255."""

    source: str | None = None
    target: str | None = None
    gain: float = 1
    is_colour: bool = False

    def nodata(self, values: np.ndarray, missing: np.ndarray) -> np.ndarray:
        """Per pixel, including the sentinels that files often leave undeclared."""
        if self.is_colour:
            return np.asarray(missing.all(0) | ~np.isfinite(values).all(0))
        missing = missing | (values == -9999) | ~(abs(values) < 1e30)
        if self.source == "db":
            missing |= (values <= NODATA_DB) | (values == 0).all(0)
        elif self.source:
            missing |= values <= 0
        return np.asarray(missing.any(0))

    def apply(self, values: np.ndarray) -> np.ndarray:
        if self.source == self.target or not (self.source and self.target):
            return values * np.float32(self.gain) if self.gain != 1 else values
        with np.errstate(all="ignore"):
            if self.source != "db":
                values = np.log10(values) * np.float32(DECIBELS_PER_DECADE[self.source])
            if self.target != "db":
                values = 10 ** (values / np.float32(DECIBELS_PER_DECADE[self.target]))
        return values

    def __str__(self) -> str:
        if self.source and self.target:
            read, given = DESCRIPTIONS[self.source], DESCRIPTIONS[self.target]
            return f"are {read}" + (f", converted to {given}" if read != given else "")
        if self.gain != 1:
            return f"are colours with white at {255 / self.gain:g}, brought to 0-255"
        return "are 8-bit" if self.is_colour else "are taken as they are"


def medians(sample: np.ndarray) -> np.ndarray:
    """Per band, of the values that are no sentinel; NaN if there are none."""
    usable = [
        b[np.isfinite(b) & (b != 0) & (b != NODATA_DB) & (b != -9999) & (abs(b) < 3e4)]
        for b in sample
    ]
    return np.array([np.median(values) if len(values) else np.nan for values in usable])


def radar_units(bands: list[Band], sample: np.ndarray, names: list[str] | None = None) -> str:
    middle, where = medians(sample), bands[0].file.name
    known = middle[~np.isnan(middle)]
    if any(band.dtype.kind == "u" for band in bands) or (known > 5).any():
        raise InputError(
            f"{where} holds uncalibrated or display values, not backscatter: calibrate it to "
            "sigma0 "
            "(in SNAP: Radar > Radiometric > Calibrate), or download an RTC product."
        )
    if (known < -60).any():
        raise InputError(f"{where} is far too dark for dB: set its scale (gdal_edit -scale 0.01).")
    if (known < 0).all():
        return "db"
    spread_below_zero = np.mean(((sample < -1) & (sample > NODATA_DB)).any(0)) > 0.02
    if spread_below_zero or (known < 0).any() or _like_amplitude(middle, names or []):
        raise InputError(
            f"{where} could hold dB, linear power or amplitude: state its radar units (--units)."
        )
    return "power"


def _like_amplitude(middle: np.ndarray, names: list[str]) -> bool:
    """Amplitude read as power has half its dB: too bright, and its polarisations too alike."""
    levels = dict(zip(map(str.lower, names), 10 * np.log10(middle), strict=False))
    if (middle > 1).any() or any(db > BRIGHTEST_DB.get(name, 0) for name, db in levels.items()):
        return True
    like, cross = levels.get("vv", levels.get("hh")), levels.get("vh", levels.get("hv"))
    if like is None or cross is None:
        return False
    return bool(cross > HALF_NOISE_FLOOR_DB and like - cross < LEAST_GAP_DB)


def white_level(bands: list[Band], sample: np.ndarray) -> float:
    band = bands[0]
    bits = band.file.dataset.tags(band.index, "IMAGE_STRUCTURE").get("NBITS")
    if bits and band.dtype.kind == "u":
        return float(2 ** int(bits) - 1)
    if band.dtype == np.uint8:
        return 255
    values = sample[np.isfinite(sample)]
    low, high = (values.min(), values.max()) if len(values) else (0, 255)
    if low >= 0 and high <= 255.5:
        return 1 if band.dtype.kind == "f" and high <= 1.001 else 255
    if band.dtype == np.uint16 and high >= 1 << 14:
        return 65535
    raise InputError(
        f"{band.file.name} has values from {low:g} to {high:g}, so its white is unclear: state the "
        "white level (--white-level, such as 4095), or the model's units as raw (--model-units)."
    )
