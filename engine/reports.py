"""Self-contained HTML reports, which all share one template and start with their conclusion."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from .. import __version__
from .io.styles import templates
from .job import plain

PLOTS = {
    "text.parse_math": False,  # users' names stay text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}


class Report:
    def __init__(self, title: str, conclusion: str) -> None:
        self._title, self._conclusion = title, conclusion
        self._parts: list[tuple[str, Any]] = []

    def section(self, heading: str, text: str) -> None:
        self._parts += [("heading", heading), ("text", text)]

    def table(self, rows: Sequence[dict[str, Any]]) -> None:
        if rows:
            cells = [[_shown(value) for value in row.values()] for row in plain(rows)]
            self._parts.append(("table", ([name.replace("_", " ") for name in rows[0]], cells)))

    @contextmanager
    def figure(
        self, description: str, columns: int = 1, rows: int = 1, height: float = 3.4
    ) -> Iterator[Any]:
        """Yields the axes as a flat array."""
        with matplotlib.rc_context(PLOTS):
            figure = Figure(
                (9 if columns > 1 else 7.5, height * rows), dpi=110, layout="constrained"
            )
            yield figure.subplots(rows, columns, squeeze=False).ravel()
            figure.savefig(stored := io.BytesIO(), format="png")
        self._parts.append(("figure", (description, _uri("png", stored))))

    def pictures(self, caption: str, pictures: dict[str, np.ndarray]) -> None:
        """A row of [h, w, 3] 8-bit pictures."""
        encoded = {}
        for name, picture in pictures.items():
            Image.fromarray(picture).save(stored := io.BytesIO(), "jpeg", quality=90)
            encoded[name] = _uri("jpeg", stored)
        self._parts.append(("pictures", (caption, encoded)))

    def html(self) -> str:
        return (
            templates()
            .get_template("report.html")
            .render(
                title=self._title,
                conclusion=self._conclusion,
                parts=self._parts,
                version=__version__,
            )
        )


def _uri(kind: str, stored: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(stored.getvalue()).decode()}"


def _shown(value: Any) -> str:
    if value is None:
        return "n/a"
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 999 else f"{value:,.0f}"
    return str(value)
