"""The plots and tables that `compare` and `scenes` share."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.colors import LogNorm

from .methods.deletion import Curve
from .methods.distribution import DISTANCE_EDGES, RELEVANCE_EDGES

DISTANCES, RELEVANCES = (
    (edges[1:] + edges[:-1]) / 2 for edges in (DISTANCE_EDGES, RELEVANCE_EDGES)
)
HISTOGRAM_COLUMNS = ["distance", "relevance", "share"]


def plot_histogram(axes: Any, shares: np.ndarray, title: str) -> None:
    axes.pcolormesh(
        DISTANCE_EDGES,
        RELEVANCE_EDGES,
        np.ma.masked_equal(shares.T, 0),
        cmap="Greys",
        norm=LogNorm(1e-5, 0.3),
    )
    with np.errstate(invalid="ignore"):
        axes.plot(DISTANCES, shares @ RELEVANCES / shares.sum(1), color="#e66101", linewidth=2)
    axes.axvline(0, color="#2b8cde", linewidth=0.8)
    axes.set(
        title=title,
        xlabel="distance to the edge (px; negative inside)",
        ylabel="relative relevance",
    )


def histogram_rows(key: str, histograms: dict[Any, np.ndarray]) -> list[dict[str, Any]]:
    return [
        {
            key: name,
            **dict(
                zip(
                    HISTOGRAM_COLUMNS,
                    (DISTANCES[i], round(RELEVANCES[j], 4), shares[i, j]),
                    strict=True,
                )
            ),
        }
        for name, shares in histograms.items()
        for i, j in np.argwhere(shares)
    ]


def curve_rows(key: str, curves: dict[Any, Curve], measure: str) -> list[dict[str, Any]]:
    return [
        {key: name, "fraction": fraction, measure: value}
        for name, curve in curves.items()
        for fraction, value in zip(*curve, strict=True)
    ]
