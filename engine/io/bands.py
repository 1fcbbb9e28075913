"""Chooses the raster's bands that a model takes, in the model's order."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...errors import InputError
from .rasters import Band

RGB = ["red", "green", "blue"]
POLARISATIONS = {"vv", "vh", "hh", "hv"}
CLEARLY_BRIGHTER_DB = 2
HOW = "or list the bands to use (--band-order)"


def choose_bands(
    bands: list[Band],
    count: int,
    names: list[str] | None,
    order: list[int] | None,
    brightness: Callable[[list[Band]], np.ndarray],
    log: Callable[[str], None],
) -> list[Band]:
    """`brightness` gives median backscatter in dB, and is asked only about unnamed radar bands."""
    if order:
        if len(order) != count or max(order) > len(bands):
            raise InputError(
                f"The model takes {count} bands and the raster has {len(bands)}: "
                f"list {count} band numbers from 1 to {len(bands)}."
            )
        return [bands[number - 1] for number in order]
    bands = [band for band in bands if not band.is_alpha and band.name != "angle"]
    have = [band.name for band in bands]
    wanted = [name.lower() for name in names or (RGB if count == 3 else [])]
    if wanted and all(have.count(name) == 1 for name in wanted):
        return [bands[have.index(name)] for name in wanted]
    if wanted and set(wanted) <= POLARISATIONS:
        return _polarisations(bands, wanted, brightness, log)
    if len(bands) != count:
        listed = f" ({', '.join(names)})" if names else ""
        raise InputError(
            f"The model takes {count} bands{listed} and the raster has {len(bands)}: "
            f"choose a raster that suits the model, {HOW}."
        )
    misplaced = [
        name for name, due in zip(have, wanted, strict=False) if name in wanted and name != due
    ]
    if names and (misplaced or POLARISATIONS & set(have)):
        raise InputError(
            f"The model takes {', '.join(names)} and the raster has "
            f"{', '.join(name or 'unnamed' for name in have)}: rename the bands, {HOW}."
        )
    return bands


def _polarisations(
    bands: list[Band],
    wanted: list[str],
    brightness: Callable[[list[Band]], np.ndarray],
    log: Callable[[str], None],
) -> list[Band]:
    have = [band.name for band in bands]
    missing = [name for name in wanted if name not in have]
    unnamed = [band for band in bands if band.name not in POLARISATIONS | set(RGB)]
    needs = f"The model needs {' and '.join(map(str.upper, wanted))}"
    if len(unnamed) < len(missing):
        described = ", ".join((name or "unnamed").upper() for name in have)
        raise InputError(
            f"{needs}, and the raster's bands are {described}: choose a raster with both, "
            "or add the missing polarisation's file under More bands (--stack)."
        )
    found = {band.name: band for band in bands}
    if len(unnamed) == len(missing) == 1:
        return [found.get(name, unnamed[0]) for name in wanted]
    like = [name for name in missing if name[0] == name[1]]
    if len(unnamed) == len(wanted) == 2 and len(like) == 1:
        first, second = brightness(unnamed)
        if not abs(first - second) < CLEARLY_BRIGHTER_DB:  # NaN, from an empty scene, passes
            bright, dark = unnamed[::-1] if second > first else unnamed
            log(f"The bands are unnamed, so the brighter, {bright}, is taken as {like[0].upper()}.")
            return [bright if name in like else dark for name in wanted]
    raise InputError(f"{needs}, and the bands' names do not say which is which: name them, {HOW}.")
