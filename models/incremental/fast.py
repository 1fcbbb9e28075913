"""Fast mode's check of itself: the margin is widened until a sample agrees with exact results."""

from __future__ import annotations

import numpy as np

from ..edits import Advance, EditAt, Runner
from ..geometry import areas
from .runner import IncrementalRunner

MARGINS = (8, 16, 32, 64, 128)
SAMPLE = (6, 16)  # the fewest and the most edits that stand for the rest
STRONGEST_PASSES = 2  # what a round spends on exact results for the strongest edits
TOLERANCE = 0.014  # on the sample, to leave room for sampling error below the promised 2 %
LEAST_CORRELATION = 0.993
REFINED_ENERGY = 0.99
WORTHWHILE_SHARE = 0.6


def fast_drops(
    runner: IncrementalRunner,
    precise: Runner,
    exact_cost: float,
    boxes: np.ndarray,
    edit_at: EditAt,
    advance: Advance,
) -> tuple[np.ndarray, int, float] | None:
    """The drops, the margin and the estimated relative L2 error; None if exact is better."""

    def only(chosen: np.ndarray, report: Advance) -> tuple[np.ndarray, EditAt, Advance]:
        return boxes[chosen], lambda index: edit_at(int(chosen[index])), report

    sample = int(np.clip(len(boxes) // 24, *SAMPLE))
    strongest = int(max(min(STRONGEST_PASSES / max(exact_cost, 1e-9), len(boxes) / 20), 3))
    budget, reported = WORTHWHILE_SHARE * exact_cost * len(boxes), 0
    drops, known = np.zeros((len(boxes), runner.score.count)), np.zeros(len(boxes), bool)
    todo = np.arange(len(boxes))
    # Large edits need more room, unless the windows already hold the objects that are scored.
    roomy = runner.score.subjects is None and np.median(areas(boxes)) > 16**2
    for attempt, margin in enumerate(MARGINS[int(roomy) :]):
        budget -= runner.share_of_full(boxes, margin) * len(todo) + exact_cost * (
            strongest + sample
        )
        if budget < 0:
            break
        advance(len(boxes) - len(todo) - reported)
        drops[todo], reported = runner.drops(*only(todo, advance), margin), len(boxes)
        checked, weights = _worth_checking(drops.sum(1), known, strongest, sample)
        if not len(checked):
            break
        estimate, known[checked] = drops[checked].sum(1), True
        drops[checked] = precise.drops(*only(checked, lambda _: None))
        scores = drops.sum(1)
        squared = weights @ (estimate - scores[checked]) ** 2 / (scores @ scores or 1)
        # One faint edit that changes sign fails this test, so it widens the margin only once.
        ranked = (
            attempt or _rank_correlation(scores, checked, estimate, weights) >= LEAST_CORRELATION
        )
        if ranked and squared <= TOLERANCE**2:
            return drops, margin, float(np.sqrt(squared))
        todo = np.flatnonzero(~known & (_holds_the_energy(scores) if ranked else True))
    advance(-reported)
    return None


def _worth_checking(
    scores: np.ndarray, known: np.ndarray, first: int, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The strongest edits, and a sample of the rest with how many others each stands for."""
    sizes = abs(scores) * ~known
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    strongest, rest = order[:first], order[first:]
    if not len(rest):
        return strongest, np.zeros(len(strongest))
    # The error is largest where the effect is, but the ranks can be wrong anywhere.
    chance = 0.7 * sizes[rest] / sizes[rest].sum() + 0.3 / len(rest)
    picks = np.searchsorted(chance.cumsum(), (np.arange(count) + 0.5) / count)
    picks, times = np.unique(picks, return_counts=True)
    weights = np.concatenate([np.zeros(len(strongest)), times / count / chance[picks]])
    return np.concatenate([strongest, rest[picks]]), weights


def _rank_correlation(
    scores: np.ndarray, checked: np.ndarray, estimate: np.ndarray, weights: np.ndarray
) -> float:
    """Spearman's, from how far the checked edits moved among all."""
    ladder = np.sort(scores)
    before, after = (np.searchsorted(ladder, part) for part in (estimate, scores[checked]))
    return float(1 - 6 * weights @ (before - after) ** 2.0 / len(scores) ** 3)


def _holds_the_energy(scores: np.ndarray) -> np.ndarray:
    energy = scores**2
    falling = np.sort(energy)[::-1]
    return np.asarray(
        energy >= falling[np.searchsorted(falling.cumsum(), REFINED_ENERGY * energy.sum())]
    )
