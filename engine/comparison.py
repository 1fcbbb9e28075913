"""Several occlusion settings measured on one scene, and such findings pooled over scenes."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..window import Window
from .deleting import Deleter, mean_curve
from .feedback import Feedback
from .layers import painted
from .methods import distribution
from .methods.deletion import Curve
from .methods.regions import Regions
from .methods.scene import Reader
from .methods.targets import AreaTarget
from .occluding import Setting, occlude, regions_for
from .study import NothingToExplain, Study

RANDOM = "random order"
SHORE = 8  # pixels on either side of the edge


@dataclass
class Findings:
    """Keyed by the settings' names."""

    facts: dict[str, dict[str, float]] = field(default_factory=dict)
    histograms: dict[str, np.ndarray] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    pairs: dict[tuple[str, str], np.ndarray] = field(default_factory=dict)

    @classmethod
    def pooled(cls, scenes: list[Findings]) -> Findings:
        def gathered(part: str) -> dict[Any, list[Any]]:
            found: dict[Any, list[Any]] = {}
            for scene in scenes:
                for key, value in getattr(scene, part).items():
                    found.setdefault(key, []).append(value)
            return found

        def mean(values: list[Any]) -> Any:
            return np.ma.masked_invalid(values).mean(0, keepdims=True).filled(np.nan)[0]

        return cls(
            {
                key: {name: mean([r[name] for r in rows]) for name in rows[0]}
                for key, rows in gathered("facts").items()
            },
            {key: mean(values) for key, values in gathered("histograms").items()},
            {key: mean_curve(values) for key, values in gathered("curves").items()},
            {key: mean(values) for key, values in gathered("pairs").items()},
        )


def measure(
    study: Study, settings: list[Setting], deleter: Deleter | None, feedback: Feedback
) -> tuple[Findings, list[tuple[Reader, float]]]:
    """The findings, and each setting's map with its strength. All share one prediction."""
    target, scene, findings = study.target, study.scene.window, Findings()
    area = target.area if isinstance(target, AreaTarget) else study.detections.mask
    distance = distribution.sampled(
        distribution.distances(area, lambda w: study.scene.read(w).valid, scene), scene
    )
    layouts: dict[tuple[Any, ...], Regions] = {}
    maps, samples = {}, {}
    for index, setting in enumerate(settings):
        began, name = time.perf_counter(), str(setting)
        regions = layouts[setting[:3]] = layouts.get(setting[:3]) or regions_for(study, setting)
        try:
            effects = occlude(
                study, regions, setting, feedback.part(0, 0.8).nth(index, len(settings))
            )
        except NothingToExplain as reason:
            feedback.log(f"{study.name}, {name}: {reason}")
            continue
        seconds = time.perf_counter() - began
        maps[name] = _first_band(
            painted(study, regions, effects.relevance()[:, None], [], True).read
        )
        samples[name] = distribution.sampled(maps[name], scene)
        findings.facts[name] = {"seconds": seconds, **_facts(samples[name], distance)}
        findings.histograms[name] = distribution.histogram(samples[name], distance)
    names = list(maps)
    pairs = distribution.agreement(list(samples.values())) if len(names) > 1 else {}
    findings.pairs = {
        (names[one], names[other]): np.array(row) for (one, other), row in pairs.items()
    }
    if deleter and maps:
        try:
            orders = [*map(deleter.order_by, maps.values()), deleter.random_order(0)]
            findings.curves = dict(
                zip([*names, RANDOM], deleter.curves(orders, feedback.part(0.8, 1)), strict=True)
            )
        except NothingToExplain as reason:
            feedback.log(f"{study.name}: {reason}")
    return findings, [(maps[name], distribution.strength(samples[name])) for name in names]


def _first_band(read: Reader) -> Reader:
    def first(window: Window) -> np.ndarray:
        return np.asarray(read(window)[0])

    return first


def _facts(relevance: np.ndarray, distance: np.ndarray) -> dict[str, float]:
    def mean(values: np.ndarray, where: Any = True) -> float:
        chosen = values[np.isfinite(relevance) & where]
        return float(chosen.mean()) if len(chosen) else np.nan

    return {
        "mean_size": mean(abs(relevance)),
        "positive_share": mean(relevance > 0, relevance != 0),
        "mean_inside": mean(relevance, distance < -SHORE),
        "mean_at_edge": mean(relevance, abs(distance) <= SHORE),
        "mean_outside": mean(relevance, distance > SHORE),
    }
