"""Deletion curves from a job's options, for `faithfulness`, `compare` and `scenes`."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ..errors import InputError
from ..window import Window
from .feedback import Feedback
from .io.overlays import VectorOverlay
from .methods.deletion import UNLABELLED, Curve, Deletion
from .methods.regions import Squares, totals
from .methods.scene import BLOCK, Reader
from .methods.statistics import band_statistics
from .methods.targets import AreaTarget
from .occluding import default_size
from .study import NothingToExplain, Study

MEASURES = {"segmentation": "dice", "detection": "confidence"}


class Deleter:
    def __init__(self, study: Study, labels: Any) -> None:
        self._study = study
        self._labels = (
            study.overlay(labels) if labels and study.model.task == "segmentation" else None
        )
        self.measure = MEASURES.get(study.model.task, "score")
        if labels and not self._labels:
            study.job.log(f"Labels serve segmentation only; this curve follows the {self.measure}.")

    def truth(self, window: Window) -> np.ndarray:
        study = self._study
        if self._labels is None:
            return study.positive(window).astype(np.int8)
        labels = self._labels.read(window)
        if isinstance(self._labels, VectorOverlay):
            return labels.astype(np.int8)
        if ((labels >= len(study.model.classes)) | (labels % 1 > 0)).any():
            raise InputError(
                f"The labels hold {np.nanmax(labels):g}, which is none of the model's classes: "
                "renumber them, or declare that value as nodata."
            )
        return np.where(labels >= 0, labels == study.class_id, UNLABELLED).astype(np.int8)

    def unlabelled_share(self) -> float:
        blocks = list(self._study.scene.window.blocks(BLOCK))
        return float(
            sum((self.truth(w) == UNLABELLED).sum() for w in blocks) / self._study.scene.window.area
        )

    @cached_property
    def _deletion(self) -> Deletion:
        study, target = self._study, self._study.target
        inside = band_statistics(study.scene, study.positive)
        outside = band_statistics(study.scene, lambda window: ~study.positive(window))
        if not outside.count:
            raise NothingToExplain(
                f"All is predicted as {study.class_name}, so there is nothing to delete it with."
            )
        size = study.options["deletion_size"] or default_size(study)
        is_map = isinstance(target, AreaTarget) and self.measure == "dice"
        if (
            isinstance(target, AreaTarget)
            and is_map
            and not any(
                (target.area(w) & (self.truth(w) == 1)).any()
                for w in study.scene.window.blocks(BLOCK)
            )
        ):
            raise NothingToExplain(
                f"No pixel of the explained area is labelled {study.class_name}, so the Dice says "
                "nothing."
            )
        means = (inside if inside.count else outside).mean, outside.mean
        squares = Squares(study.scene.window, size, size)
        return Deletion(target, squares, study.positive, means, self.truth if is_map else None)

    @cached_property
    def _candidates(self) -> np.ndarray:
        """The squares that hold data; for detections, those around them."""
        target, squares = self._deletion.target, self._deletion.squares
        if isinstance(target, AreaTarget):
            return np.flatnonzero(totals(squares, self._study.prediction.valid))
        return np.unique(
            np.concatenate([target.regions_near(v, squares)[0] for v in target.visits()])
        )

    def random_order(self, draw: int) -> np.ndarray:
        return np.random.default_rng([self._study.options["seed"], draw]).permutation(
            self._candidates
        )

    def order_by(self, relevance: Reader) -> np.ndarray:
        """Most relevant first. Nodata counts as no effect, and ties fall at random."""
        squares, ids = self._deletion.squares, self.random_order(1000)
        sums, counts = np.zeros((2, squares.count))
        for window in squares.window.blocks(BLOCK // squares.size * squares.size or squares.size):
            values = relevance(window)
            known = np.isfinite(values)
            inside, sums[inside] = squares.sums(window, np.where(known, values, 0))
            counts[inside] = squares.sums(window, known)[1]
        if not counts[ids].any():
            raise NothingToExplain(
                "The relevance map has no value on this raster, so it cannot be tested."
            )
        return ids[np.argsort(-sums[ids] / np.maximum(counts[ids], 1), kind="stable")]

    def curves(self, orders: list[np.ndarray], feedback: Feedback) -> list[Curve]:
        study = self._study
        points = study.options["points"] or (64 if study.scene.window.area <= 1 << 20 else 16)
        return self._deletion.curves(orders, points, study.tasks, feedback)


def mean_curve(curves: list[Curve]) -> Curve:
    fractions = max((curve.fractions for curve in curves), key=len)
    return Curve(fractions, np.mean([np.interp(fractions, *curve) for curve in curves], 0))
