"""What an edit did to the detections: flips, drops, changed neighbours and new detections."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from ...models.decoders import box_iou
from .detection import Detections, corners
from .tiling import Tile

SAME_PLACE_IOU = 0.3
NOTICEABLE = 0.01


@dataclass
class Outcome:
    """`before` holds the detections near the edits, and `chosen` marks the edited ones."""

    before: Detections
    chosen: np.ndarray
    confidence: np.ndarray  # of each after the edit; 0 if it is gone
    new: Detections

    @classmethod
    def of(cls, before: Detections, chosen: np.ndarray, after: Detections) -> Outcome:
        old, found = shapely.STRtree(shapely.box(*after.boxes.T)).query(
            shapely.box(*before.boxes.T)
        )
        one, other = before.boxes[old], after.boxes[found]
        iou = box_iou(one[:, :2], one[:, 2:], other[:, :2], other[:, 2:])
        iou *= before.classes[old] == after.classes[found]
        confidence, taken = np.zeros(len(before)), np.zeros(len(after), bool)
        for pair in np.argsort(-iou):
            if iou[pair] >= SAME_PLACE_IOU and not confidence[old[pair]] and not taken[found[pair]]:
                confidence[old[pair]], taken[found[pair]] = after.confidence[found[pair]], True
        return cls(before, chosen, confidence, after[~taken])

    @property
    def changed_neighbours(self) -> np.ndarray:
        return np.asarray(
            ~self.chosen & (abs(self.confidence - self.before.confidence) > NOTICEABLE)
        )

    def summary(self, tiles: list[Tile]) -> dict[str, Any]:
        """An image is a tile that held an edited detection. Other animals do not count in it."""
        edited, after = self.before[self.chosen], self.confidence[self.chosen]
        centres = (self.new.boxes[:, :2] + self.new.boxes[:, 2:]) / 2
        tops = []
        for index in np.unique(edited.tiles):
            own, core = edited.tiles == index, corners(tiles[index].core)
            new = self.new.confidence[((centres >= core[:2]) & (centres < core[2:])).all(1)]
            tops.append((edited.confidence[own].max(), max([*after[own], *new])))
        top_before, top_after = np.array(tops).T
        return {
            "images": len(tops),
            "flip_rate": float(np.mean(top_after == 0)),
            "confidence_drop": float(np.mean(top_before - top_after)),
            "detections": len(edited),
            "detection_flip_rate": float(np.mean(after == 0)),
            "detection_confidence_drop": float(np.mean(edited.confidence - after)),
            "changed_neighbours": int(self.changed_neighbours.sum()),
            "new_detections": len(self.new),
        }
