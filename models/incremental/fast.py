"""Fast mode's check of itself: the margin is widened until a sample agrees with exact results."""

from __future__ import annotations

import numpy as np

from ..edits import Advance, EditAt, Runner
from .runner import IncrementalRunner

MARGINS = (8, 16, 32, 64, 128)
SAMPLE = 24
TOLERANCE = 0.012  # on the sample, to leave room for sampling error below the promised 2 %
WORTHWHILE_SHARE = 0.6


def fast_drops(
    runner: IncrementalRunner, precise: Runner, boxes: np.ndarray, edit_at: EditAt, advance: Advance
) -> tuple[np.ndarray, int, float] | None:
    """The drops, the margin and the estimated relative L2 error; None if exact is the better way."""
    if len(boxes) <= 2 * SAMPLE:
        return None

    def only(chosen: np.ndarray) -> tuple[np.ndarray, EditAt, Advance]:
        return boxes[chosen], lambda index: edit_at(int(chosen[index])), lambda _: None

    # The error is largest where the effect is, so a first estimate decides what is checked.
    drops = runner.drops(boxes, edit_at, advance, MARGINS[0])
    energy = (drops**2).sum(1)
    if energy.any():
        chance = 0.5 * energy / energy.sum() + 0.5 * np.sqrt(energy) / np.sqrt(energy).sum()
        picks = np.searchsorted(chance.cumsum(), (np.arange(SAMPLE) + 0.5) / SAMPLE)
        sample, times = np.unique(picks, return_counts=True)
        weight, truth = (times / chance[sample])[:, None], precise.drops(*only(sample))
        ceiling = WORTHWHILE_SHARE * min(runner.share_of_full(boxes), 1)
        for margin in MARGINS:
            first = margin == MARGINS[0]
            if not first and runner.share_of_full(boxes, margin) > ceiling:
                break
            estimate = drops[sample] if first else runner.drops(*only(sample), margin)
            squared = (weight * (estimate - truth) ** 2).sum() / ((weight * truth**2).sum() or 1)
            if squared <= TOLERANCE**2:
                if not first:
                    advance(-len(boxes))
                    drops = runner.drops(boxes, edit_at, advance, margin)
                drops[sample] = truth
                return drops, margin, float(np.sqrt(squared))
    advance(-len(boxes))
    return None
