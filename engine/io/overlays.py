"""Other layers read onto a scene's grid: areas, labels and relevance maps, in any CRS."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import pyproj
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio import Affine, features

from ...errors import InputError, first_line
from ...window import Window
from .grid import Grid
from .rasters import RASTER_SUFFIXES, RasterFile, read_bands


def reproject(points: np.ndarray, source: Any, target: Any) -> np.ndarray:
    """A layer with no CRS is taken to share the other's."""
    if not source or not target or not len(points):
        return points
    transformer = pyproj.Transformer.from_crs(source, target, always_xy=True)
    return np.column_stack(transformer.transform(*points.T.tolist())).clip(-1e12, 1e12)


class RasterOverlay:
    """The first band, by nearest pixel; NaN on nodata and outside."""

    def __init__(self, source: Any, grid: Grid, whole: Grid | None = None) -> None:
        self.file, self._grid = RasterFile(source), grid
        self.files: list[str] = self.file.dataset.files
        self._own = self.file.grid
        if whole and self._own == Grid(whole.shape):  # saved without its georeference
            self._own = whole
        self._aligned = grid.matches(self._own)

    def read(self, window: Window) -> np.ndarray:
        if self._aligned:
            return self._values(window)
        centres = np.mgrid[window.slices][::-1].reshape(2, -1).T + 0.5
        points = reproject(self._grid.to_map(centres), self._grid.crs, self._own.crs)
        columns, rows = np.floor(self._own.to_pixels(points)).T
        inside = (
            (rows >= 0)
            & (rows < self._own.shape[0])
            & (columns >= 0)
            & (columns < self._own.shape[1])
        )
        values = np.full(window.area, np.nan, np.float32)
        if inside.any():
            rows, columns = rows[inside].astype(int), columns[inside].astype(int)
            source = Window(
                int(rows.min()), int(columns.min()), int(rows.max()) + 1, int(columns.max()) + 1
            )
            values[inside] = self._values(source)[rows - source.top, columns - source.left]
        return values.reshape(window.shape)

    def _values(self, window: Window) -> np.ndarray:
        values, missing = read_bands(self.file.bands[:1], window)
        return np.where(missing[0], np.float32("nan"), values[0])


class VectorOverlay:
    """1 where a pixel's centre lies in a polygon, or a point or line lies in the pixel; else 0."""

    def __init__(self, source: str, grid: Grid) -> None:
        path, _, layer = source.partition("|layername=")
        self.files = [path]
        layers = [name for name, kind in pyogrio.list_layers(path) if kind]
        if len(layers) != 1 and not layer:
            raise InputError(
                f"{Path(path).name} holds {len(layers)} layers with shapes: "
                f"name one, as in {Path(path).name}|layername={next(iter(layers), 'NAME')}."
            )
        meta, _, stored, _ = pyogrio.raw.read(
            path, layer=layer or layers[0], columns=[], force_2d=True
        )
        shapes = shapely.get_parts(shapely.from_wkb(stored))
        shapes = shapes[~shapely.is_empty(shapes)]
        # Long straight edges bend in another projection.
        shapes = shapely.segmentize(shapes, np.maximum(shapely.length(shapes) / 64, 1e-9))
        self.shapes = shapely.transform(
            shapes, lambda points: grid.to_pixels(reproject(points, meta["crs"], grid.crs))
        )
        self._tree = shapely.STRtree(self.shapes)

    def digest(self) -> str:
        return hashlib.sha256(b"".join(shapely.to_wkb(self.shapes))).hexdigest()

    def points(self) -> np.ndarray | None:
        """(row, column) of each point, if the layer has nothing but points."""
        if not len(self.shapes) or shapely.get_dimensions(self.shapes).any():
            return None
        return np.floor(shapely.get_coordinates(self.shapes)[:, ::-1]).astype(int)

    def read(self, window: Window) -> np.ndarray:
        near = self.shapes[
            self._tree.query(shapely.box(window.left, window.top, window.right, window.bottom))
        ]
        if not len(near) or not window.area:
            return np.zeros(window.shape, np.float32)
        corner = Affine.translation(window.left, window.top)
        return np.asarray(features.rasterize(near, window.shape, transform=corner, dtype="float32"))


Overlay = RasterOverlay | VectorOverlay


def open_overlay(source: Any, grid: Grid, whole: Grid | None = None) -> Overlay:
    """`whole` is the grid of the entire input, which a mask without georeference may share."""
    if isinstance(source, dict) or Path(source).suffix.lower() in RASTER_SUFFIXES:
        return RasterOverlay(source, grid, whole)
    try:
        return VectorOverlay(source, grid)
    except (DataSourceError, DataLayerError) as error:
        try:
            return RasterOverlay(source, grid, whole)
        except InputError:
            raise InputError(
                f"{Path(source).name} cannot be read as polygons or as a raster "
                f"({first_line(error)}): choose a GeoPackage, GeoJSON, shapefile or GeoTIFF."
            ) from error
