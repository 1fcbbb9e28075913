"""Where a raster's pixels lie on the ground."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyproj
import shapely
from rasterio import Affine
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.transform import GCPTransformer

from ...window import Window

PHOTO = Affine(1, 0, 0, 0, -1, 0)  # where QGIS draws an image that has no georeference


@dataclass(frozen=True)
class Grid:
    """Points are arrays [N, 2] of (x, y) or (column, row). Control points replace the transform."""

    shape: tuple[int, int]
    transform: Affine = PHOTO
    crs: CRS | None = None
    control: tuple[tuple[float, float, float, float, float], ...] = ()  # row, column, x, y, z

    @classmethod
    def of(cls, dataset: Any, crs: str | None = None) -> Grid:
        points, control_crs = dataset.gcps
        stated = CRS.from_user_input(crs) if crs else None
        if not dataset.transform.is_identity:
            return cls(dataset.shape, dataset.transform, stated or dataset.crs)
        control = tuple((p.row, p.col, p.x, p.y, p.z or 0) for p in points)
        return cls(dataset.shape, PHOTO, (control_crs or stated) if control else stated, control)

    def _gcps(self) -> list[GroundControlPoint]:
        return [GroundControlPoint(*point, id=str(i + 1)) for i, point in enumerate(self.control)]

    def profile(self) -> dict[str, Any]:
        profile: dict[str, Any] = {"height": self.shape[0], "width": self.shape[1], "crs": self.crs}
        if self.control:
            return {**profile, "gcps": self._gcps(), "crs": self.crs or CRS()}
        return profile if self.transform == PHOTO else {**profile, "transform": self.transform}

    def matches(self, other: Grid) -> bool:
        if (self.shape, self.crs) != (other.shape, other.crs):
            return False
        corners = np.array([[0, 0], [1, 0], [0, 1]]) * self.shape[::-1]
        return bool(
            abs(self.to_pixels(other.to_map(corners)) - self.to_pixels(self.to_map(corners))).max()
            < 0.01
        )

    def part(self, window: Window, shape: tuple[int, int] | None = None) -> Grid:
        """The grid of a window, divided into `shape` pixels."""
        shape = shape or window.shape
        down, across = window.shape[0] / shape[0], window.shape[1] / shape[1]
        inner = np.array([[across, 0, window.left], [0, down, window.top], [0, 0, 1]])
        transform = Affine(*(np.reshape(self.transform, (3, 3)) @ inner)[:2].ravel().tolist())
        control = tuple(
            ((row - window.top) / down, (column - window.left) / across, x, y, z)
            for row, column, x, y, z in self.control
        )
        return replace(self, shape=shape, transform=transform, control=control)

    def to_map(self, points: np.ndarray) -> np.ndarray:
        if not self.control or not len(points):
            return _apply(self.transform, points)
        with GCPTransformer(self._gcps()) as transformer:
            return np.column_stack(transformer.xy(points[:, 1], points[:, 0], offset="ul"))

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        if not self.control or not len(points):
            return _apply(~self.transform, points)
        with GCPTransformer(self._gcps()) as transformer:
            return np.column_stack(transformer.rowcol(*points.T, op=float)[::-1])

    def shapes_to_map(self, shapes: np.ndarray) -> np.ndarray:
        return np.asarray(shapely.transform(shapes, self.to_map))

    def window_of(self, extent: list[float]) -> Window:
        """The pixels that an extent (xmin, ymin, xmax, ymax) touches."""
        pixels = self.to_pixels(shapely.get_coordinates(shapely.box(*extent))).round(3)
        (left, top), (right, bottom) = pixels.min(0), pixels.max(0)
        found = Window(math.floor(top), math.floor(left), math.ceil(bottom), math.ceil(right))
        return found.clip(Window.of(self.shape))

    def ground_size(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """The true height, width and area of the pixels at these points, in metres."""
        crs = pyproj.CRS(self.crs.to_wkt()) if self.crs else None
        if crs is None or crs.geodetic_crs is None or (ellipsoid := crs.get_geod()) is None:
            return None
        to_degrees = pyproj.Transformer.from_crs(crs, crs.geodetic_crs, always_xy=True).transform
        here, below, beside = (
            to_degrees(*self.to_map(points + step).T.tolist()) for step in ([0, 0], [0, 1], [1, 0])
        )
        (down, _, height), (across, _, width) = (
            np.array(ellipsoid.inv(*here, *other)) for other in (below, beside)
        )
        return height, width, height * width * abs(np.sin(np.radians(down - across)))


def _apply(transform: Affine, points: np.ndarray) -> np.ndarray:
    matrix = np.reshape(transform, (3, 3))
    return np.asarray(points @ matrix[:2, :2].T + matrix[:2, 2])
