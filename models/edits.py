"""What every runner takes and gives: edits of one tile in, the drop of a score out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np

from ..window import Window

if TYPE_CHECKING:
    from torch import Tensor

    from .incremental.patches import Patch


@dataclass
class Edit:
    """`change` [C, h, w] is added to the network's input in `window`; `mask` is the region."""

    window: Window
    change: np.ndarray
    mask: np.ndarray


class Score(Protocol):
    """K numbers read from a network's output for one tile."""

    count: int
    support: np.ndarray | None  # the output cells that count, if the output is a map
    subjects: (
        np.ndarray | None
    )  # (top, left, bottom, right) of the objects scored, if there are any

    def total(self, output: Tensor) -> Tensor:
        """The sum of the K scores of one output, differentiable."""

    def drops(self, before: Tensor, after: Tensor | Patch, regions: Patch) -> Tensor:
        """[B, K] in float64. `after` is B whole outputs, or the changes of a map."""


EditAt = Callable[[int], Edit]
Advance = Callable[[float], None]


class Runner(Protocol):
    def drops(self, boxes: np.ndarray, edit_at: EditAt, advance: Advance) -> np.ndarray:
        """[N, K] drops of the score, for N edits that lie in `boxes` and are made on demand."""


def stack_edits(edits: Sequence[Edit], origins: np.ndarray, window: Window) -> np.ndarray:
    """[B, h, w, C + 1]: each edit's change and then its mask, in `window` from its origin."""
    stacked = np.zeros((len(edits), *window.shape, len(edits[0].change) + 1), np.float32)
    for sample, edit, (row, column) in zip(stacked, edits, origins.tolist(), strict=True):
        place = sample[edit.window.relative_to(window.shift(row, column)).slices]
        place[..., :-1] = edit.change.transpose(1, 2, 0)
        place[..., -1] = edit.mask
    return stacked
