"""QGIS styles, written beside the layers so that they load styled anywhere."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

RESOURCES = Path(__file__).parents[2] / "resources"
# Orange and purple stay apart for colour-blind readers, and apart from the blue of water.
EVIDENCE, COUNTER_EVIDENCE = ("#fdb863", "#e66101"), ("#b2abd2", "#5e3c99")
CATEGORIES = (
    "#d55e00",
    "#e69f00",
    "#009e73",
    "#56b4e9",
    "#cc79a7",
    "#f0e442",
    "#0072b2",
    "#999999",
)
WATER = "#2b8cde"
Entry = tuple[Any, str, int, str]  # value, colour, alpha, label


@functools.cache
def templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader([RESOURCES / "styles", RESOURCES / "templates"])
    return jinja2.Environment(
        loader=loader,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )


def _render(template: str, **values: Any) -> str:
    return templates().get_template(template).render(values)


def colour_limit(scores: np.ndarray) -> float:
    """Where the ramp saturates: a few extreme regions must not wash out the rest."""
    sizes = abs(scores[np.isfinite(scores) & (scores != 0)])
    return float(max(np.percentile(sizes, 97), sizes.max() / 4)) if len(sizes) else 1.0


def diverging_stops(limit: float) -> list[Entry]:
    return [
        (-limit, COUNTER_EVIDENCE[1], 220, f"Strong counter-evidence ({-limit:.2g})"),
        (-limit * 0.35, COUNTER_EVIDENCE[0], 125, "Counter-evidence"),
        (0.0, "#f7f7f7", 0, "No effect (0)"),
        (limit * 0.35, EVIDENCE[0], 125, "Evidence"),
        (limit, EVIDENCE[1], 220, f"Strong evidence ({limit:.2g})"),
    ]


def diverging(limit: float) -> str:
    return _render("ramp.qml", stops=diverging_stops(limit), band=1)


def sequential(low: float, high: float, labels: tuple[str, str], colour: str, band: int = 1) -> str:
    high = high if high > low else low + 1
    stops = [
        (low, colour, 0, f"{labels[0]} ({low:.2g})"),
        (high, colour, 230, f"{labels[1]} ({high:.2g})"),
    ]
    return _render("ramp.qml", stops=stops, band=band)


def categories(names: list[str], first: int = 0) -> list[Entry]:
    return [(i + first, CATEGORIES[i % len(CATEGORIES)], 170, name) for i, name in enumerate(names)]


def palette(entries: list[Entry], band: int = 1) -> str:
    return _render("palette.qml", entries=entries, band=band)


def classes(names: list[str]) -> str:
    """Of two classes the first is the background, which is left clear."""
    if len(names) == 2:
        return palette([(0, "#ffffff", 0, names[0]), (1, WATER, 120, names[1])])
    return palette(categories(names))


def polygons(
    rules: list[tuple[str, str, int, str]],
    outline: float,
    label: str | None = None,
    choices: dict[str, list[str]] | None = None,
) -> str:
    """Each rule is (filter, colour, fill alpha, legend text); `choices` makes drop-down fields."""
    painted = [
        (rule, ",".join(map(str, bytes.fromhex(c[1:]))), a, text) for rule, c, a, text in rules
    ]
    return _render(
        "polygons.qml", rules=painted, outline=outline, label=label, choices=choices or {}
    )


def scored_polygons(field: str, limit: float) -> str:
    edges = [-np.inf, -0.6, -0.1, 0.1, 0.6, np.inf]
    rules = []
    for low, high, (_, colour, alpha, text) in zip(
        edges, edges[1:], diverging_stops(limit), strict=False
    ):
        bounds = [
            f'"{field}" {sign} {edge * limit:.6e}'
            for sign, edge in ((">", low), ("<=", high))
            if np.isfinite(edge)
        ]
        rules.append((" AND ".join(bounds), colour, alpha // 2, text))
    return polygons(rules, outline=0)
