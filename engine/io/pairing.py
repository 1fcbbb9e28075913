"""Matches label files to rasters by name."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from ...errors import InputError
from .rasters import rasters_in

ROLE = re.compile(
    r"(?<![a-z])(s1hand|labelhand|labels?|masks?|images?|img|gt|vv|vh)(?![a-z])|[\W_]"
)


def stem_of(source: Any) -> str:
    return Path(source["path"] if isinstance(source, dict) else source).stem


def paired_labels(rasters: list[Any], labels: list[Any] | None) -> list[Any]:
    """For each raster its label file, or None. A single file serves all: it is read by position."""
    if not labels:
        return [None] * len(rasters)
    files = rasters_in(labels)
    if files == labels and len(files) == 1:
        return files * len(rasters)
    by_key = {_key(file): file for file in files}
    paired = [by_key.get(_key(raster)) for raster in rasters]
    if len(by_key) < len(files) or not any(paired):
        raise InputError(
            "The labels' names do not each match one raster: name them alike, as in "
            "chip_12.tif and chip_12_label.tif."
        )
    return paired


def _key(source: Any) -> tuple[str, ...]:
    return tuple(ROLE.sub(" ", stem_of(source).lower()).split())
