"""Fast mode's check of itself: doubtful edits get wider margins until a sample is right."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ..edits import Advance, Edits, Runner
from ..geometry import areas
from .runner import IncrementalRunner

MARGINS = (8, 16, 32, 64, 128)
SAMPLE = (4, 22)  # the fewest and the most edits that stand for the rest
DOUBTFUL_PASSES = 0.5  # what is spent on exact results for the most doubtful edits
# Below the promised 2 %, as a sample can miss large errors; less so once the worst are mended.
TOLERANCE = (0.012, 0.016)
AIM = 0.01  # when widening
RANK_LOSS = 0.005  # of the rank correlation, if every edit were wrong by its doubt
WORTHWHILE_SHARE = 0.6


class Estimate(NamedTuple):
    drops: np.ndarray
    margin: int  # the widest that was used
    error: float  # the estimated relative L2 error


def fast_drops(
    runner: IncrementalRunner,
    precise: Runner,
    exact_cost: float,
    edits: Edits,
    advance: Advance,
) -> Estimate | None:
    """`exact_cost` is that of one edit, in whole passes. None if exact would be as fast."""

    def only(chosen: np.ndarray) -> tuple[Edits, Advance]:
        return edits[chosen], lambda _: advance(0)

    @functools.cache
    def pays(margin: int, spare: float = 1) -> bool:
        return runner.share_of_full(edits.boxes, margin) < WORTHWHILE_SHARE * exact_cost * spare

    sample = int(np.clip(len(edits) // 40, *SAMPLE))
    first = int(max(min(DOUBTFUL_PASSES / max(exact_cost, 1e-9), len(edits) / 40), 1))
    # Large edits need more room, unless the windows already hold the objects that are scored.
    start = int(runner.score.subjects is None and np.median(areas(edits.boxes)) > 16**2)
    if not pays(MARGINS[start], 1 - 2 * (first + sample) / len(edits)):
        return None
    drops, doubts = runner.estimates(edits, advance, MARGINS[start])
    checked, weights = _worth_checking(doubts, first, sample)
    truth = precise.drops(*only(checked)) if len(checked) else drops[checked]
    levels, widest, ratio = np.full(len(edits), start), MARGINS[start], 0.0
    while True:
        best, open_doubts = drops.copy(), doubts.copy()
        best[checked], open_doubts[checked] = truth, 0
        scores, wrong = best.sum(1), (drops[checked] - truth).sum(1) ** 2
        # Errors have a long tail, so the sample is backed by how errors go with doubts.
        if doubts[checked].any():
            ratio = wrong.sum() / (doubts[checked] @ doubts[checked])
        by_doubt = ratio * open_doubts @ open_doubts
        error = np.sqrt(max(weights @ wrong, by_doubt) / (scores @ scores or 1))
        losses = _rank_losses(scores, open_doubts)
        todo = _to_mend(losses, RANK_LOSS, losses)
        if error > TOLERANCE[int(levels.max() > start)] and open_doubts.any():
            allowed = (AIM / error) ** 2 * open_doubts @ open_doubts
            # Checked edits are widened like the rest, so that they still stand for them.
            todo |= _to_mend(open_doubts**2, allowed, doubts / 2.0**levels)
        if not todo.any():
            return Estimate(best, widest, float(error) if open_doubts.any() else 0)
        levels += todo
        for level in np.unique(levels[todo]).tolist():
            chosen = np.flatnonzero(todo & (levels == level))
            if level < len(MARGINS) and pays(MARGINS[level]):
                drops[chosen], doubts[chosen] = runner.estimates(*only(chosen), MARGINS[level])
                widest = max(widest, MARGINS[level])
            else:
                drops[checked] = np.where(np.isin(checked, chosen)[:, None], truth, drops[checked])
                doubts[chosen], unknown = 0, np.setdiff1d(chosen, checked)
                drops[unknown] = precise.drops(*only(unknown)) if len(unknown) else 0


def _worth_checking(doubts: np.ndarray, first: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The most doubtful edits, and a sample of the rest with how many others each stands for."""
    order = np.argsort(-doubts, kind="stable")[: np.count_nonzero(doubts)]
    top, rest = order[:first], order[first:]
    if not len(rest):
        return top, np.zeros(len(top))
    chance = 0.9 * doubts[rest] / doubts[rest].sum() + 0.1 / len(rest)
    picks = np.searchsorted(chance.cumsum(), (np.arange(count) + 0.5) / count)
    picks, times = np.unique(picks, return_counts=True)
    weights = np.concatenate([np.zeros(len(top)), times / count / chance[picks]])
    return np.concatenate([top, rest[picks]]), weights


def _rank_losses(scores: np.ndarray, doubts: np.ndarray) -> np.ndarray:
    """What each edit would take from Spearman's correlation by moving as far as its doubt."""
    ladder = np.sort(scores)
    low, own, high = (np.searchsorted(ladder, scores + way * doubts) for way in (-1, 0, 1))
    return np.asarray(3 * ((high - own) ** 2 + (own - low) ** 2) / len(scores) ** 3)


def _to_mend(losses: np.ndarray, allowed: float, urgency: np.ndarray) -> np.ndarray:
    """The most urgent edits, as many as it takes to leave losses of at most `allowed`."""
    order = np.argsort(urgency, kind="stable")
    left = np.searchsorted(losses[order].cumsum(), allowed, "right")
    return np.asarray(urgency >= np.append(urgency[order], np.inf)[left])
