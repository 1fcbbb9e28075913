"""Fast mode's check of itself: doubtful edits get wider margins until a sample is right."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from ..edits import Advance, Edits, Runner
from ..geometry import areas
from .runner import IncrementalRunner

MARGINS = (8, 16, 32, 64, 128)
EXACT = len(MARGINS)  # the level after the last margin
SAMPLE = (4, 22)  # the fewest and the most edits that stand for the rest
DOUBTFUL_PASSES = 0.5  # what is spent on exact results for the most doubtful edits
# Below the promised 2 %, as a sample can miss large errors; less so once the worst are mended.
TOLERANCE = (0.012, 0.016)
AIM = 0.01  # when widening
FAR_OFF = 0.15  # past this error, doubts say little about which edits are wrong
PROMISING = 0.025  # an error that widening the doubtful edits can mend
RANK_LOSS = 0.005  # of the rank correlation, if every edit were wrong by its doubt
WORTHWHILE_SHARE = 0.6


class Estimate(NamedTuple):
    drops: np.ndarray
    margin: int  # the widest that was used
    error: float  # the estimated relative L2 error
    all_exact: bool


def worth_trying(runner: IncrementalRunner, exact_cost: float, edits: Edits) -> bool:
    """Whether capped windows and their check cost clearly less than exact results."""
    spare = 1 - 2 * sum(_checks(exact_cost, len(edits))) / len(edits)
    cost = runner.share_of_full(edits, MARGINS[_first_level(edits)])
    return cost < WORTHWHILE_SHARE * exact_cost * spare


def _first_level(edits: Edits) -> int:
    return int(np.median(areas(edits.boxes)) > 16**2)  # large edits need more room


def _checks(exact_cost: float, count: int) -> tuple[int, int]:
    """How many of the most doubtful edits are computed exactly, and how many of the rest."""
    first = max(min(DOUBTFUL_PASSES / max(exact_cost, 1e-9), count / 40), 1)
    return int(first), int(np.clip(count // 40, *SAMPLE))


class FastRunner:
    """`exact_cost` is that of one edit in the `precise` runner, in whole passes."""

    def __init__(
        self,
        capped: IncrementalRunner,
        precise: Runner,
        exact_cost: float,
        edits: Edits,
        advance: Advance,
    ) -> None:
        self._capped, self._precise, self._exact_cost = capped, precise, exact_cost
        self._edits, self._advance = edits, advance
        self._cost = functools.cache(functools.partial(capped.share_of_full, edits))
        self._start = _first_level(edits)
        self._levels, self._ratio = np.full(len(edits), self._start), 0.0

    def run(self) -> Estimate:
        first, sample = _checks(self._exact_cost, len(self._edits))
        self._drops, self._doubts = self._capped.estimates(
            self._edits, self._advance, MARGINS[self._start]
        )
        self._checked, self._weights = _worth_checking(self._doubts, first, sample)
        self._truth = self._exact(self._checked)
        while True:
            best, doubts = self._drops.copy(), self._doubts.copy()
            best[self._checked], doubts[self._checked] = self._truth, 0
            error = self._error(best.sum(1), doubts)
            losses = _rank_losses(best.sum(1), doubts)
            todo = _to_mend(losses, RANK_LOSS, losses)
            if error > TOLERANCE[int(self._levels.max() > self._start)]:
                # Checked edits are widened like the rest, so that they still stand for them.
                urgency = self._doubts / 2.0**self._levels
                todo |= _to_mend(doubts**2, (AIM / error) ** 2 * doubts @ doubts, urgency)
            if not todo.any():
                widest = self._levels[self._levels < EXACT].max(initial=self._start)
                return Estimate(best, MARGINS[widest], error, bool((self._levels == EXACT).all()))
            todo = self._levels < EXACT if error > FAR_OFF else todo
            many = error > PROMISING and todo.mean() > 0.5
            size = float(np.linalg.norm(best.sum(1)))
            self._widen(todo, self._promising_level(size) if many else 0)
            if np.mean(self._levels == EXACT) > 0.5:  # too few of the sample are left to tell
                self._widen(self._levels < EXACT, EXACT)

    def _pays(self, level: int) -> bool:
        limit = WORTHWHILE_SHARE * self._exact_cost
        return level < EXACT and self._cost(MARGINS[level]) < limit

    def _alive(self, done: float) -> None:
        """Progress was counted in the first round, but Cancel must still be heard."""
        self._advance(0)

    def _exact(self, chosen: np.ndarray) -> np.ndarray:
        if not len(chosen):
            return self._drops[chosen]
        edits = self._edits[chosen]
        return np.asarray(self._precise.drops(edits, self._alive) * edits.near)

    def _error(self, scores: np.ndarray, doubts: np.ndarray) -> float:
        """Errors have a long tail, so the sample is backed by how errors go with doubts."""
        wrong = (self._drops[self._checked] - self._truth).sum(1) ** 2
        if (known := self._doubts[self._checked]).any():
            self._ratio = wrong.sum() / (known @ known)
        squared = max(self._weights @ wrong, self._ratio * doubts @ doubts) * doubts.any()
        return float(np.sqrt(squared / (scores @ scores or 1)))

    def _promising_level(self, size: float) -> int:
        """The checked edits show cheaply which margin it takes, or that none will do."""
        level = int(np.median(self._levels)) + 1
        edits = self._edits[self._checked]
        while self._pays(level):
            found = self._capped.estimates(edits, self._alive, MARGINS[level])[0]
            if self._weights @ (found - self._truth).sum(1) ** 2 < (PROMISING * size) ** 2:
                break
            level += 1
        return min(level, EXACT)

    def _widen(self, todo: np.ndarray, least_level: int) -> None:
        self._levels[todo] = np.maximum(self._levels[todo] + 1, least_level)
        for level in np.unique(self._levels[todo]).tolist()[::-1]:
            chosen = np.flatnonzero(todo & (self._levels == level))
            if self._pays(level):
                self._drops[chosen], self._doubts[chosen] = self._capped.estimates(
                    self._edits[chosen], self._alive, MARGINS[level]
                )
            else:
                known, unknown = np.isin(self._checked, chosen), np.setdiff1d(chosen, self._checked)
                self._drops[self._checked[known]] = self._truth[known]
                self._drops[unknown] = self._exact(unknown)
                self._levels[chosen], self._doubts[chosen] = EXACT, 0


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
