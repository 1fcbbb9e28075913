from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from ...models import runners  # noqa: F401  (PyTorch loads here, outside the job's own time)
from ..io import styles
from ..job import Job
from ..layers import painted, write_map, write_prediction
from ..methods.claim import Nudge, macro_features
from ..methods.effects import Experiment
from ..methods.regions import Squares
from ..methods.targets import AreaTarget
from ..occluding import per_band
from ..reports import Report
from ..study import NothingToExplain, Study

PLOTTED_POINTS = 5000


def run(job: Job) -> None:
    options, study = job.options, Study(job, job.feedback.part(0, 0.05))
    step = per_band(study, "step") if options["step"] else study.network.statistics.std / 2
    nudge = Nudge(step.astype(np.float32), options["steps"], options["per_band"])
    cells = Squares(study.scene.window, options["cell"], options["cell"])
    names = study.model.card.bands or [f"band {n + 1}" for n in range(study.scene.bands)]
    names = names if nudge.per_band else []
    groups = np.full((cells.count, len(names) or 1), -1, np.int16)
    points, centroids = np.zeros((0, 2 * nudge.steps)), np.zeros((0, 2 * nudge.steps))
    job.record |= {"step": step, "mode": options["mode"]}
    try:
        known, points = embed(study, cells, nudge)
        found, centroids = macro_features(points, options["clusters"], options["seed"])
        groups[known] = found.reshape(-1, groups.shape[1])
    except NothingToExplain as reason:
        job.conclude(str(reason))
    rows = _describe(groups, centroids, nudge, names)
    job.record["macro_features"] = rows
    if rows:
        job.conclude(_conclusion(study, rows, names))
    _write_maps(study, cells, groups, [row["norm"] for row in rows], names)
    write_prediction(study)
    job.write_table(
        "responses", rows, None if rows else ["macro_feature", "features", "share", "norm"]
    )
    _write_report(study, rows, nudge, points, groups[groups >= 0], centroids)


def embed(study: Study, cells: Squares, nudge: Nudge) -> tuple[np.ndarray, np.ndarray]:
    """Which cells were measured, and a point for each (and for each band, if band by band)."""
    job, target = study.job, study.target
    if not nudge.step.any():
        raise NothingToExplain("The raster is constant, so there is no default step: give a step.")
    experiment = Experiment(target, cells, nudge, study.options["mode"])
    effects = experiment.run(study.tasks, job.feedback.part(0.05, 0.95))
    job.record |= effects.record
    known = ~np.isnan(effects.divisors)
    points = (effects.drops[known] / effects.divisors[known, None]).reshape(-1, 2 * nudge.steps)
    is_area = isinstance(target, AreaTarget)
    largest = abs(effects.drops if study.model.is_map else points).max(initial=0)
    rounding = 1e-9 if is_area and not study.model.gives_probabilities else 5e-7
    if largest <= (0 if study.model.task == "regression" else rounding):
        raise NothingToExplain(
            "The model is saturated here and does not respond to these steps: try a larger step."
        )
    return known, points


def _describe(
    groups: np.ndarray, centroids: np.ndarray, nudge: Nudge, names: list[str]
) -> list[dict[str, Any]]:
    return [
        {
            "macro_feature": index + 1,
            "features": int((groups == index).sum()),
            "share": float((groups == index).sum() / (groups >= 0).sum()),
            "norm": float(np.linalg.norm(centroid)),
            **{
                f"drop_at_{j:+d}": value for j, value in zip(nudge.multiples, centroid, strict=True)
            },
            **{
                f"in {name}": int((groups[:, band] == index).sum())
                for band, name in enumerate(names)
            },
        }
        for index, centroid in enumerate(centroids)
    ]


def _conclusion(study: Study, rows: list[dict[str, Any]], names: list[str]) -> str:
    top = rows[0]
    if len(rows) == 1:
        return "All features respond alike, so they form a single macro-feature."
    direction = "brighter" if top["drop_at_+1"] > top["drop_at_-1"] else "darker"
    text = (
        f"The strongest macro-feature holds {top['share']:.1%} of the features, and the score for "
        f"{study.class_name} falls when they are made {direction}."
    )
    if names:
        band = max(names, key=lambda name: top[f"in {name}"])
        text += f" {top[f'in {band}'] / top['features']:.0%} of it lies in {band}."
    if len(rows) < study.options["clusters"]:
        text += (
            f" There are only {len(rows)} distinct responses, and so only as many macro-features."
        )
    return text


def _write_maps(
    study: Study, cells: Squares, groups: np.ndarray, norms: list[float], names: list[str]
) -> None:
    def bands(label: str) -> list[str]:
        return [f"{label} {name}" for name in names] or [label]

    shown = int((groups == 0).sum(0).argmax()) + 1  # the band that decides most
    heat = painted(
        study, cells, np.array([*norms, np.nan], np.float32)[groups], bands("relevance"), False
    )
    ends = min(norms, default=0) if len(norms) > 1 else 0, max(norms, default=1)
    write_map(
        study,
        "relevance",
        heat,
        styles.sequential(*ends, ("Weak response", "Strong response"), styles.EVIDENCE[1], shown),
    )
    numbers = painted(study, cells, groups + np.float32(1), bands("macro-feature"), False)
    data = replace(
        numbers, read=lambda window: np.nan_to_num(numbers.read(window)), dtype="uint8", nodata=0
    )
    entries = styles.categories(
        [f"{number} (norm {norm:.2g})" for number, norm in enumerate(norms, 1)], first=1
    )
    # The weakest is most of the scene, and is left clear.
    entries = [(v, c, 0 if v == len(norms) > 1 else alpha, text) for v, c, alpha, text in entries]
    write_map(study, "macro_features", data, styles.palette(entries, shown))


def _write_report(
    study: Study,
    rows: list[dict[str, Any]],
    nudge: Nudge,
    points: np.ndarray,
    groups: np.ndarray,
    centroids: np.ndarray,
) -> None:
    report = Report(f"CLAIM for {study.name}", study.job.record["message"])
    if rows:
        steps = ", ".join(f"{step:.3g}" for step in nudge.step)
        report.section(
            "Macro-features",
            f"A feature is a cell of {study.options['cell']} px, and one step is {steps} in the "
            "model's units. A positive drop means that the score falls.",
        )
        report.table(rows)
        with report.figure("Response curves and embedded points", columns=2, height=4) as (
            curves,
            scatter,
        ):
            for index, centroid in enumerate(centroids):
                colour = styles.CATEGORIES[index % len(styles.CATEGORIES)]
                curves.plot(
                    range(-nudge.steps, nudge.steps + 1),
                    np.insert(centroid, nudge.steps, 0),
                    "o-",
                    color=colour,
                    label=f"macro-feature {index + 1}",
                )
                own = points[groups == index]
                own = own[:: len(own) // PLOTTED_POINTS + 1]
                scatter.scatter(own[:, 0], own[:, -1], 6, colour, alpha=0.6, linewidths=0)
            scatter.scatter(
                centroids[:, 0], centroids[:, -1], 45, "k", marker="^", label="centroids"
            )
            curves.set(xlabel="steps added", ylabel="drop of the score", title="Response")
            curves.locator_params(axis="x", integer=True)
            scatter.set(
                xlabel=f"drop at -{nudge.steps}",
                ylabel=f"drop at +{nudge.steps}",
                title="Embedded features",
            )
            for axes in (curves, scatter):
                axes.ticklabel_format(scilimits=(-2, 3))
                axes.legend()
    study.job.write_text("report", report.html())
