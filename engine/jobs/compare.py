from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from ...catalog.common import FILLS
from ...errors import OptionError
from ...window import Window
from ..comparison import RANDOM, Findings, measure
from ..deleting import Deleter
from ..io import styles
from ..io.pairing import paired_labels, stem_of
from ..io.rasters import rasters_in
from ..io.writers import RasterData
from ..job import Job
from ..layers import write_map
from ..methods.scene import Reader
from ..occluding import Setting
from ..plots import HISTOGRAM_COLUMNS, curve_rows, histogram_rows, plot_histogram
from ..reports import Report
from ..study import NothingToExplain, Study

MAX_SETTINGS = 200
PAPER: dict[str, Any] = {
    "shapes": ["square", "tiles", "superpixel"],
    "sizes": [8, 32, 128],
    "fills": list(FILLS[:5]),
    "strides": None,
}
AGREEMENT = ("rank_correlation", "sign_agreement", "top_overlap")


def settings_of(options: dict[str, Any]) -> list[Setting]:
    grid = PAPER if options["preset"] == "paper" else options
    settings = {
        Setting("superpixel" if shape == "superpixel" else "square", size, stride, fill): None
        for shape, size, fill in itertools.product(grid["shapes"], grid["sizes"], grid["fills"])
        for stride in (grid["strides"] or [max(size // 2, 1)] if shape == "square" else [size])
    }
    if not 2 <= len(settings) <= MAX_SETTINGS:
        raise OptionError(
            f"The lists make {len(settings)} settings: choose from 2 to {MAX_SETTINGS}."
        )
    return list(settings)


def run(job: Job) -> None:
    settings, rasters = settings_of(job.options), rasters_in(job.options["input"])
    if len(set(map(stem_of, rasters))) < len(rasters):
        raise OptionError("Two rasters have the same name, so their outputs would too: rename one.")
    scenes, model = [], None
    for index, (raster, labels) in enumerate(
        zip(rasters, paired_labels(rasters, job.options["labels"]), strict=True)
    ):
        own = job if len(rasters) == 1 else job.for_raster(stem_of(raster))
        feedback = job.feedback.nth(index, len(rasters))
        with Study(own, feedback.part(0, 0.01), raster, model) as study:
            model, deleter = study.model, Deleter(study, labels)
            try:
                findings, maps = measure(study, settings, deleter, feedback.part(0.01, 1))
            except NothingToExplain as reason:
                findings, maps = Findings(), []
                own.conclude(f"{study.name}: {reason}")
            _write_maps(study, maps)
            _write_findings(own, study.name, settings, findings, deleter.measure)
        scenes += [findings] * bool(findings.facts)
        job.record.setdefault("model", own.record.get("model"))
    if len(rasters) > 1:
        job.record |= {
            "scenes": len(scenes),
            "scenes_with_curves": sum(bool(s.curves) for s in scenes),
        }
        _write_findings(
            job,
            f"{len(scenes)} of {len(rasters)} scenes",
            settings,
            Findings.pooled(scenes),
            deleter.measure,
        )


def _write_maps(study: Study, maps: list[tuple[Reader, float]]) -> None:
    def moments(window: Window) -> tuple[np.ndarray, np.ndarray]:
        count, total, squares = np.zeros((3, *window.shape))
        for read, strength in maps:
            scaled = (read(window) / strength).clip(-1, 1)
            count += np.isfinite(scaled)
            total += np.nan_to_num(scaled)
            squares += np.nan_to_num(scaled) ** 2
        with np.errstate(invalid="ignore"):
            return total / count, np.sqrt(np.maximum(squares / count - (total / count) ** 2, 0))

    write_map(
        study,
        "consensus",
        RasterData(lambda w: moments(w)[0][None], ["consensus"]),
        styles.diverging(0.8),
    )
    style = styles.sequential(0.15, 0.7, ("Settings agree", "Settings disagree"), "#00674f")
    write_map(
        study, "disagreement", RasterData(lambda w: moments(w)[1][None], ["disagreement"]), style
    )


def _write_findings(
    job: Job, subject: str, settings: list[Setting], findings: Findings, measure: str
) -> None:
    used = [setting for setting in settings if str(setting) in findings.facts]
    aucs = {name: curve.auc for name, curve in findings.curves.items()}
    rows = [
        {"setting": str(s), **s._asdict(), "auc": aucs.get(str(s)), **findings.facts[str(s)]}
        for s in used
    ]
    pairs = [
        {"first": a, "second": b, **dict(zip(AGREEMENT, row, strict=True))}
        for (a, b), row in findings.pairs.items()
    ]
    by_fill = {
        fill: np.mean([findings.histograms[str(s)] for s in used if s.fill == fill], 0)
        for fill in dict.fromkeys(setting.fill for setting in used)
    }
    job.write_table("settings", rows, None if rows else ["setting", "auc"])
    job.write_table("pairs", pairs, ["first", "second", *AGREEMENT])
    job.write_table(
        "curves", curve_rows("setting", findings.curves, measure), ["setting", "fraction", measure]
    )
    job.write_table("histograms", histogram_rows("fill", by_fill), ["fill", *HISTOGRAM_COLUMNS])
    ranked = sorted((name for name in aucs if name != RANDOM), key=aucs.__getitem__)
    job.record |= {
        "auc": aucs[ranked[0]] if ranked else None,
        "most_faithful": ranked[0] if ranked else None,
    }
    if rows:
        job.conclude(_conclusion(len(rows), pairs, ranked, aucs))
    report = Report(
        f"Perturbations compared on {subject}",
        job.record.setdefault("message", "There was nothing to explain."),
    )
    if rows:
        _describe(report, rows, findings, by_fill, ranked, measure)
    job.write_text("report", report.html())


def _conclusion(
    count: int, pairs: list[dict[str, Any]], ranked: list[str], aucs: dict[str, float]
) -> str:
    correlations = [
        pair["rank_correlation"] for pair in pairs if np.isfinite(pair["rank_correlation"])
    ]
    text = "The maps are too uniform to be compared."
    if correlations:
        middle = float(np.median(correlations))
        verdict = (
            "largely agree"
            if middle > 0.7
            else "agree only in part"
            if middle > 0.3
            else "disagree"
        )
        text = (
            f"The {count} settings {verdict}: their median rank correlation is {middle:.2f}, and "
            f"the lowest {min(correlations):.2f}."
        )
    if ranked:
        text += (
            f" The most faithful here is {ranked[0]}, with an AUC of {aucs[ranked[0]]:.3f} "
            f"against {aucs[RANDOM]:.3f} in random order."
        )
    return text


def _describe(
    report: Report,
    rows: list[dict[str, Any]],
    findings: Findings,
    by_fill: dict[str, np.ndarray],
    ranked: list[str],
    measure: str,
) -> None:
    report.section(
        "Settings",
        "A lower AUC is more faithful. The means are of relevance inside the explained area, "
        "within 8 px of its edge, and outside it.",
    )
    hidden = set(Setting._fields)
    report.table(
        [
            {k: v for k, v in row.items() if k not in hidden}
            for row in sorted(rows, key=lambda row: row["auc"] or 0)
        ]
    )
    if ranked:
        colours = {fill: styles.CATEGORIES[index] for index, fill in enumerate(by_fill)}
        with report.figure("Deletion curves", height=4) as (axes,):
            labels = {fill: fill for fill in colours}
            for row in rows:
                width = 2.5 if row["setting"] == ranked[0] else 0.9
                axes.plot(
                    *findings.curves[row["setting"]],
                    color=colours[row["fill"]],
                    linewidth=width,
                    label=labels.pop(row["fill"], None),
                )
            axes.plot(*findings.curves[RANDOM], "k--", label=RANDOM)
            axes.set(
                xlabel="share of squares deleted",
                ylabel=measure,
                title="Deletion curves; the most faithful is bold",
            )
            axes.legend()
    if findings.pairs:
        _plot_pairs(report, findings)
    report.section(
        "Relevance and the shoreline",
        "Darker cells hold more pixels, and the orange line is the mean. Each map is divided by "
        "its own 95th percentile, so that sizes can be pooled.",
    )
    with report.figure(
        "Histograms per fill", min(len(by_fill), 3), -(-len(by_fill) // 3), 2.9
    ) as panels:
        for axes, (fill, shares) in zip(panels, by_fill.items(), strict=False):
            plot_histogram(axes, shares, fill)
        for axes in panels[len(by_fill) :]:
            axes.set_visible(False)


def _plot_pairs(report: Report, findings: Findings) -> None:
    names = list(findings.facts)
    matrices = np.ones((len(names), len(names), 3))
    for (one, other), row in findings.pairs.items():
        matrices[names.index(one), names.index(other)] = matrices[
            names.index(other), names.index(one)
        ] = row
    report.section(
        "Agreement of pairs",
        "The top overlap is the share of one map's most relevant tenth that is also in the "
        "other's. Columns are in the order of the rows.",
    )
    with report.figure("Agreement matrices", 3, height=max(3, 0.12 * len(names))) as panels:
        for index, (axes, name) in enumerate(zip(panels, AGREEMENT, strict=True)):
            colours = (
                {"cmap": "PuOr_r", "vmin": -1} if index == 0 else {"cmap": "Oranges", "vmin": 0}
            )
            image = axes.imshow(matrices[..., index], vmax=1, aspect="auto", **colours)
            axes.set(title=name.replace("_", " "), xticks=[], yticks=[])
            axes.figure.colorbar(image, ax=axes, location="bottom")
        panels[0].set_yticks(range(len(names)), names, fontsize=7)
