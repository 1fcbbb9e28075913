"""What is explained: a class over an area, or detections. Each tile holds part of the score."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...window import Window
from .detection import Detections, corners
from .regions import Regions
from .scene import Reader, read_padded
from .tiling import Tile, TiledModel

if TYPE_CHECKING:
    from ...models.edits import Score

CONTEXT = 0.6  # regions are laid this many of a detection's lengths around its box


class Visit(NamedTuple):
    """A tile that holds part of the score, and the detections in it, if any."""

    tile: Tile
    members: np.ndarray


@dataclass
class AreaTarget:
    """The sum of one class's probability, or one output's value, over the attribution area."""

    network: TiledModel
    class_id: int
    area: Reader
    pixels: int

    def visits(self) -> list[Visit]:
        tiles = self.network.tiles(explaining=True)
        return [Visit(tile, np.zeros(1, int)) for tile in tiles if self.area(tile.core).any()]

    def score(self, visit: Visit, skip_region: bool) -> Score:
        from ...models.scores import MapScore

        model, (window, core) = self.network.model, visit.tile
        area = read_padded(self.area, core, window)
        return MapScore(model, self.class_id, area, model.layout(window.shape), skip_region)

    def regions_near(
        self, visit: Visit, regions: Regions
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Ids, boxes, and for each region which of the visit's scores it is measured for."""
        ids, boxes = regions.touching(visit.tile.window)
        return ids, boxes, np.ones((len(ids), 1), bool)


@dataclass
class DetectionTarget:
    network: TiledModel
    detections: Detections

    def visits(self) -> list[Visit]:
        tiles, owners = self.network.tiles(), self.detections.tiles
        return [Visit(tiles[index], np.flatnonzero(owners == index)) for index in np.unique(owners)]

    def score(self, visit: Visit, skip_region: bool = False) -> Score:
        from ...models.scores import DetectionScore

        members = self.detections[visit.members]
        boxes = members.boxes - np.tile(corners(visit.tile.window)[:2], 2)
        return DetectionScore(self.network.model.decoder, boxes, members.classes)

    def surroundings(self) -> list[Window]:
        boxes = zip(self.detections.windows(), self.detections.lengths(), strict=True)
        return [box.grow(round(CONTEXT * n)).clip(self.network.scene.window) for box, n in boxes]

    def regions_near(
        self, visit: Visit, regions: Regions
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ids, boxes = regions.touching(visit.tile.window)
        around = np.array(
            DetectionTarget(self.network, self.detections[visit.members]).surroundings()
        )
        centres = (boxes[:, None, :2] + boxes[:, None, 2:]) / 2
        near = ((centres >= around[:, :2]) & (centres <= around[:, 2:])).all(2)
        own = np.array(self.detections[visit.members].windows())
        near |= ((boxes[:, None, :2] < own[:, 2:]) & (boxes[:, None, 2:] > own[:, :2])).all(2)
        return ids[near.any(1)], boxes[near.any(1)], near[near.any(1)]


Target = AreaTarget | DetectionTarget
