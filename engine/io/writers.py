"""GeoTIFF, GeoPackage and CSV outputs."""

from __future__ import annotations

import csv
import json
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import rasterio
import shapely
from rasterio.errors import NotGeoreferencedWarning

from ...window import Window
from ..methods.scene import BLOCK, Reader
from .grid import Grid

TIFF_BLOCK = 256
Features = tuple[np.ndarray, dict[str, np.ndarray]]  # shapes in pixels, and their fields


@dataclass
class RasterData:
    """With `nodata` None, the reader's last band is a mask. `only` lists where any data can be."""

    read: Reader
    bands: list[str]
    dtype: str = "float32"
    nodata: float | None = float("nan")
    only: list[Window] | None = None


def write_raster(path: Path, grid: Grid, data: RasterData, tags: dict[str, Any]) -> None:
    whole = Window.of(grid.shape)
    windows = list(whole.blocks(BLOCK)) if data.only is None else _blocks_touching(data.only, whole)
    options = {
        **grid.profile(),
        "driver": "GTiff",
        "count": len(data.bands),
        "dtype": data.dtype,
        "nodata": data.nodata,
        "tiled": True,
        "blockxsize": TIFF_BLOCK,
        "blockysize": TIFF_BLOCK,
        "compress": "deflate",
        "zlevel": 1,
        "bigtiff": "if_safer",
        "sparse_ok": data.only is not None,
        "num_threads": 1 if data.nodata is None else "all_cpus",  # threads mix up image and mask
    }
    if data.bands == ["red", "green", "blue"]:
        options["photometric"] = "rgb"
    with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        with (
            rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
            rasterio.open(path, "w", **options) as dataset,
        ):
            dataset.descriptions = data.bands
            dataset.update_tags(
                **{f"WHYMAP_{k.upper()}": json.dumps(v, default=str) for k, v in tags.items()}
            )
            for window in windows:
                values, area = data.read(window), (window[0::2], window[1::2])
                dataset.write(values[: len(data.bands)].astype(data.dtype, copy=False), window=area)
                if data.nodata is None:
                    dataset.write_mask(
                        values[-1] > 0, window=rasterio.windows.Window.from_slices(*area)
                    )
        # GDAL writes its last blocks on closing, where a full disk raises nothing.
        with rasterio.open(path) as dataset:
            for window in windows[-1:]:
                dataset.read(window=(window[0::2], window[1::2]))
    with path.open("ab") as file:
        file.write(bytes(8192))
        file.flush()
        file.truncate(file.tell() - 8192)


def _blocks_touching(windows: list[Window], whole: Window) -> list[Window]:
    blocks: set[Window] = set()
    for window in windows:
        top, left, bottom, right = window.clip(whole)
        rounded = Window(
            top - top % TIFF_BLOCK,
            left - left % TIFF_BLOCK,
            -(-bottom // TIFF_BLOCK) * TIFF_BLOCK,
            -(-right // TIFF_BLOCK) * TIFF_BLOCK,
        )
        blocks.update(rounded.clip(whole).blocks(TIFF_BLOCK))
    return sorted(blocks)


def write_features(path: Path, layer: str, grid: Grid, chunks: Iterable[Features]) -> None:
    """The first chunk, even an empty one, defines the fields. NaN is written as null."""
    for index, (shapes, fields) in enumerate(chunks):
        with warnings.catch_warnings(action="ignore"):  # about a missing CRS, or short field names
            pyogrio.raw.write(
                str(path),
                shapely.to_wkb(grid.shapes_to_map(shapes)),
                list(fields.values()),
                list(fields),
                layer=layer,
                geometry_type="MultiPolygon" if layer == "regions" else "Polygon",
                promote_to_multi=layer == "regions",
                crs=grid.crs.to_wkt() if grid.crs else None,
                append=index > 0,
                # QGIS 3.22 warns about any later version.
                dataset_options={"VERSION": "1.2"}
                if path.suffix == ".gpkg" and not index
                else None,
            )


def write_table(
    path: Path, rows: Sequence[dict[str, Any]], columns: Sequence[str] | None = None
) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(
            file, columns or list(dict.fromkeys(key for row in rows for key in row))
        )
        writer.writeheader()
        writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if isinstance(value, str):
        return f"'{value}" if value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
    return "" if value is None or value != value else value
