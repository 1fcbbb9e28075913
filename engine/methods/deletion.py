"""Deletion curves: how the prediction falls as regions are deleted in some order."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ..feedback import Feedback
from .detection import corners
from .prediction import tile_values
from .regions import Squares
from .scene import Block, Reader, read_padded
from .targets import AreaTarget, Target, Visit
from .tasks import Arrays, Tasks

UNLABELLED = -1


class Curve(NamedTuple):
    fractions: np.ndarray
    values: np.ndarray

    @property
    def auc(self) -> float:
        return float(np.trapezoid(self.values, self.fractions))


def dice_terms(probability: np.ndarray, area: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The Dice's three sums. `truth` is 1 for the class, 0 for any other, -1 for unlabelled."""
    hit, labelled = area & (truth == 1), area & (truth != UNLABELLED)
    return np.array(
        [probability[hit].sum(dtype=float), probability[labelled].sum(dtype=float), hit.sum()]
    )


def dice(terms: np.ndarray) -> np.ndarray:
    return np.asarray((2 * terms[..., 0] + 1) / (terms[..., 1] + terms[..., 2] + 1))


@dataclass
class Deletion:
    """Deleted pixels that are `positive` take `means[1]`, and the others `means[0]`."""

    target: Target
    squares: Squares
    positive: Reader
    means: tuple[np.ndarray, np.ndarray]
    truth: Reader | None  # None follows the target's own score instead of the Dice

    def curves(
        self, orders: list[np.ndarray], points: int, tasks: Tasks, feedback: Feedback
    ) -> list[Curve]:
        """Each order lists the same region ids, the first to be deleted first."""
        total = len(orders[0])
        counts = np.unique(np.linspace(0, total, points + 1).round().astype(int))
        ranks = np.full((self.squares.count, len(orders)), total)
        for column, order in enumerate(orders):
            ranks[order, column] = np.arange(total)
        task = partial(self._visit, ranks, counts)
        sums = np.sum(
            [r["sums"] for _, r in tasks.map(task, self.target.visits(), "Deleting", feedback)], 0
        )
        values = dice(sums) if self.truth else sums[..., 0] / sums[..., 1]
        return [Curve(counts / total, row) for row in values]

    def _visit(
        self, ranks: np.ndarray, counts: np.ndarray, visit: Visit, advance: Callable[[float], None]
    ) -> Arrays:
        network, window = self.target.network, visit.tile.window
        pixels, valid = network.scene.read(window)
        positive = read_padded(self.positive, network.scene.window, window)
        deleted = np.where(
            positive, self.means[1][:, None, None], self.means[0][:, None, None]
        ).astype(np.float32)
        measure, known, sums = self._measure(visit), {}, []
        for column in range(ranks.shape[1]):
            rank = read_padded(
                partial(self.squares.lookup, ranks[:, column]), network.scene.window, window
            )
            for count in counts:
                gone = rank < count
                state = np.packbits(gone).tobytes()  # every order starts and ends alike
                key = hashlib.sha256(state).digest()
                if key not in known:
                    inputs = network.network_input(Block(np.where(gone, deleted, pixels), valid))
                    known[key] = measure(network.model.run(inputs[None])[0])
                sums.append(known[key])
                advance(1 / (ranks.shape[1] * len(counts)))
        return {"sums": np.reshape(sums, (ranks.shape[1], len(counts), -1))}

    def _measure(self, visit: Visit) -> Callable[[np.ndarray], np.ndarray]:
        target, core = self.target, visit.tile.core
        if isinstance(target, AreaTarget):
            area, truth = target.area(core), self.truth(core) if self.truth else None

            def of_map(output: np.ndarray) -> np.ndarray:
                values = tile_values(target.network, visit.tile, output)[target.class_id]
                if truth is None:
                    return np.array([values[area].sum(dtype=float), area.sum()])
                return dice_terms(values, area, truth)

            return of_map
        members, decoder = target.detections[visit.members], target.network.model.decoder
        boxes = members.boxes - np.tile(corners(visit.tile.window)[:2], 2)

        def of_detections(output: np.ndarray) -> np.ndarray:
            pairs = zip(boxes, members.classes, strict=True)
            return np.array(
                [sum(decoder.matches(output, *pair).max() for pair in pairs), len(boxes)]
            )

        return of_detections
