"""One decoder for the output layouts of YOLO detectors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..errors import ModelError

MAX_END_TO_END_ROWS = 1000


@dataclass(frozen=True)
class Decoder:
    """`anchors` is v8/v9/v11's [4+c, N], `objectness` v5/v7's [N, 5+c], `end-to-end` [N, 6]."""

    layout: Literal["anchors", "objectness", "end-to-end"]
    classes: int
    rows_first: bool

    @classmethod
    def recognise(
        cls, output: np.ndarray, size: tuple[int, int], names: list[str] | None
    ) -> Decoder:
        rows_first = output.shape[1] > output.shape[2] or output.shape[2] == 6
        rows = output[0] if rows_first else output[0].T
        count, width = rows.shape
        # A one-class v5 also has six columns, but its last is a probability and not a class id.
        if (
            width == 6
            and rows_first
            and count <= MAX_END_TO_END_ROWS
            and not (rows[:, 5] % 1).any()
        ):
            return cls("end-to-end", len(names or []), rows_first)
        cells = sum(-(-size[0] // stride) * -(-size[1] // stride) for stride in (8, 16, 32))
        has_objectness = width == len(names) + 5 if names else rows_first and count != cells
        classes = width - 4 - has_objectness
        scores = rows[:, 4:]
        if (
            classes < 1
            or (names and classes != len(names))
            or scores.min() < -1e-3
            or scores.max() > 1.001
        ):
            raise ModelError(
                f"An output of shape {output.shape} is no YOLO layout"
                f"{f' for {len(names)} classes' if names else ''}: export a plain detection model."
            )
        if rows[:, :2].max() <= 2:
            raise ModelError("The detector's boxes are normalised: export it with boxes in pixels.")
        return cls("objectness" if has_objectness else "anchors", classes, rows_first)

    def rows(self, outputs: Any) -> Any:
        """[..., N, columns]. This and the methods below take NumPy arrays or torch tensors."""
        return outputs if self.rows_first else outputs.swapaxes(-1, -2)

    def corners(self, rows: Any) -> tuple[Any, Any]:
        """The boxes' (x, y) minima and maxima."""
        if self.layout == "end-to-end":
            return rows[..., :2], rows[..., 2:4]
        return rows[..., :2] - rows[..., 2:4] / 2, rows[..., :2] + rows[..., 2:4] / 2

    def confidence(self, rows: Any, class_id: int) -> Any:
        if self.layout == "end-to-end":
            return rows[..., 4] * (rows[..., 5] == class_id)
        if self.layout == "objectness":
            return rows[..., 4] * rows[..., 5 + class_id]
        return rows[..., 4 + class_id]

    def matches(self, outputs: Any, box: Any, class_id: int) -> Any:
        """For every row, its IoU with the box times its confidence in the class."""
        rows = self.rows(outputs)
        return box_iou(*self.corners(rows), box[:2], box[2:]) * self.confidence(rows, class_id)

    def likeliest(self, output: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For every row, its highest confidence and the class of that."""
        rows = self.rows(output)
        if self.layout == "end-to-end":
            return rows[:, 4], rows[:, 5]
        scores = rows[:, 5:] * rows[:, 4:5] if self.layout == "objectness" else rows[:, 4:]
        return scores.max(1), scores.argmax(1)

    def decode(self, output: np.ndarray, threshold: float, iou: float) -> np.ndarray:
        """Rows of (x0, y0, x1, y1, confidence, class), most confident first."""
        rows = self.rows(output)
        confidence, classes = self.likeliest(output)
        chosen = np.flatnonzero(confidence >= threshold)
        chosen = chosen[np.argsort(-confidence[chosen], kind="stable")]
        found = np.column_stack([*self.corners(rows[chosen]), confidence[chosen], classes[chosen]])
        return found if self.layout == "end-to-end" else _suppress(found, iou)


def shared_area(low: Any, high: Any, other_low: Any, other_high: Any) -> Any:
    return (high.clip(None, other_high) - low.clip(other_low, None)).clip(0, None).prod(-1)


def box_iou(low: Any, high: Any, other_low: Any, other_high: Any) -> Any:
    shared = shared_area(low, high, other_low, other_high)
    return shared / ((high - low).prod(-1) + (other_high - other_low).prod(-1) - shared + 1e-9)


def _suppress(found: np.ndarray, iou: float) -> np.ndarray:
    kept = []
    while len(found):
        best, found = found[0], found[1:]
        kept.append(best)
        overlaps = box_iou(found[:, :2], found[:, 2:4], best[:2], best[2:4]) > iou
        found = found[~overlaps | (found[:, 5] != best[5])]
    return np.array(kept).reshape(-1, 6)
