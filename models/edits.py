"""What every runner takes and gives: edits of one tile in, the drop of a score out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor

from ..window import Window
from .incremental.lanes import SHARED
from .incremental.patches import Patch, to_device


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
    subjects: np.ndarray | None  # (top, left, bottom, right) of the objects scored, if any

    def total(self, output: Tensor) -> Tensor:
        """The sum of the K scores of one output, differentiable."""

    def drops(self, before: Tensor, after: Tensor | Patch, regions: Patch) -> Tensor:
        """[B, K] in float64. `after` is B whole outputs, or the changes of a map."""


Advance = Callable[[float], None]


@dataclass(frozen=True)
class Edits:
    """Edits of one tile that lie in `boxes`. `keys` say which ones, to a subclass."""

    boxes: np.ndarray
    keys: np.ndarray
    # [N, K]: the scores that each edit is measured for. Its other drops may be anything.
    near: np.ndarray = field(kw_only=True)

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return replace(
            self, boxes=self.boxes[chosen], keys=self.keys[chosen], near=self.near[chosen]
        )

    def stacked(self, origins: np.ndarray, window: Window, like: Tensor) -> Tensor:
        """[B, h, w, C + 1]: each edit's change and then its mask, in `window` from its origin."""
        raise NotImplementedError


@dataclass(frozen=True)
class MadeEdits(Edits):
    """Made one at a time when they are needed, from their keys."""

    make: Callable[[int], Edit]

    def stacked(self, origins: np.ndarray, window: Window, like: Tensor) -> Tensor:
        with SHARED:  # an edit may read a file
            edits = [self.make(key) for key in self.keys.tolist()]
        stacked = np.zeros((len(edits), *window.shape, len(edits[0].change) + 1), np.float32)
        for sample, edit, (row, column) in zip(stacked, edits, origins.tolist(), strict=True):
            place = sample[edit.window.relative_to(window.shift(row, column)).slices]
            place[..., :-1] = edit.change.transpose(1, 2, 0)
            place[..., -1] = edit.mask
        return to_device(stacked, like)


@dataclass(frozen=True)
class CutEdits(Edits):
    """Boxes cut, on the device, from edits of the whole tile: `layers` [keys, H, W, C + 1]."""

    layers: np.ndarray
    copies: dict[torch.device, Tensor] = field(default_factory=dict)

    def stacked(self, origins: np.ndarray, window: Window, like: Tensor) -> Tensor:
        if like.device not in self.copies:
            self.copies[like.device] = to_device(self.layers, like)
        cells, inside = [], []
        for axis in (0, 1):
            wanted = origins[:, axis, None] + np.arange(window[axis], window[axis + 2])
            held = wanted.clip(self.boxes[:, axis, None], self.boxes[:, axis + 2, None] - 1)
            cells.append(to_device(held, like).unsqueeze(2 - axis))
            inside.append(to_device(held == wanted, like).unsqueeze(2 - axis))
        cut = self.copies[like.device][to_device(self.keys, like)[:, None, None], *cells]
        return cut.mul_((inside[0] & inside[1])[..., None])


class Runner(Protocol):
    def drops(self, edits: Edits, advance: Advance) -> np.ndarray:
        """[N, K] drops of the score."""
