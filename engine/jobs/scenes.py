from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from PIL import Image
from rasterio import Affine
from rasterio.crs import CRS
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE
from sklearn.preprocessing import scale

from ...errors import ModelError
from ...window import Window
from ..comparison import RANDOM, Findings, measure
from ..deleting import Deleter
from ..io import styles
from ..io.grid import Grid
from ..io.overlays import reproject
from ..io.pairing import paired_labels, stem_of
from ..io.rasters import RasterFile, rasters_in
from ..job import Job
from ..methods.distribution import PROPERTIES, scene_properties
from ..occluding import Setting
from ..pictures import quicklook, tinted, with_relevance
from ..plots import HISTOGRAM_COLUMNS, curve_rows, histogram_rows, plot_histogram
from ..reports import Report
from ..study import NothingToExplain, Study

SETTING = Setting("square", 32, 32, "class-mean")
FEWEST_CHIPS = 6
THUMBNAIL = 200


@dataclass
class Chip:
    name: str
    grid: Grid
    properties: dict[str, float]
    findings: Findings
    pictures: dict[str, np.ndarray]
    cloudy: bool
    cluster: float = np.nan
    position: tuple[float, float] = (np.nan, np.nan)

    def row(self) -> dict[str, Any]:
        curve = self.findings.curves.get(str(SETTING))
        place = {"tsne_x": self.position[0], "tsne_y": self.position[1]}
        return {
            "name": self.name,
            "cluster": self.cluster,
            **self.properties,
            "auc": curve.auc if curve else np.nan,
            **place,
        }


def run(job: Job) -> None:
    rasters = rasters_in(job.options["input"])
    pieces = [
        (raster, labels, window, len(windows) > 1)
        for raster, labels in zip(
            rasters, paired_labels(rasters, job.options["labels"]), strict=True
        )
        for windows in [list(Window.of(RasterFile(raster).grid.shape).blocks(job.options["chip"]))]
        for window in windows
    ]
    chips, model, advance = [], None, job.feedback.counter("Studying chips", len(pieces))
    for raster, labels, window, is_part in pieces:
        with Study(job, job.feedback.without_progress(), raster, model, window) as study:
            model, name = (
                study.model,
                stem_of(raster) + (f" at {window.top},{window.left}" if is_part else ""),
            )
            chips.append(_study_chip(study, name, labels))
        advance(1)
    usable = [chip for chip in chips if np.isfinite(list(chip.properties.values())).all()]
    types = _cluster(job, usable)
    pooled = {
        number: Findings.pooled([chip.findings for chip in members])
        for number, members in types.items()
    }
    job.record |= {
        "count": len(chips),
        "clustered": len(usable) if types else 0,
        "too_unlabelled": sum(chip.cloudy for chip in usable),
    }
    job.conclude(_conclusion(job, len(chips), len(usable), pooled))
    _write_footprints(job, chips, len(types))
    job.write_table("properties", [chip.row() for chip in chips])
    curves = {
        number: found.curves[str(SETTING)] for number, found in pooled.items() if found.curves
    }
    job.write_table(
        "curves", curve_rows("cluster", curves, "dice"), ["cluster", "fraction", "dice"]
    )
    histograms = {number: found.histograms[str(SETTING)] for number, found in pooled.items()}
    job.write_table(
        "histograms", histogram_rows("cluster", histograms), ["cluster", *HISTOGRAM_COLUMNS]
    )
    _write_report(job, types, pooled)


def _study_chip(study: Study, name: str, labels: Any) -> Chip:
    if study.model.task != "segmentation":
        raise ModelError(
            f"scenes cannot use a {study.model.task} model: choose a segmentation model."
        )
    deleter, window = Deleter(study, labels), study.scene.window
    cloudy = deleter.unlabelled_share() > study.options["max_unlabelled"]
    try:
        findings, maps = measure(study, [SETTING], None if cloudy else deleter, study.feedback)
    except NothingToExplain:
        findings, maps = Findings(), []
    relevance = maps[0][0](window) if maps else np.full(window.shape, np.nan)
    area, picture = study.positive(window), quicklook(study.scene, window)
    views = {
        "scene": picture,
        "prediction": tinted(picture, styles.WATER, 0.6 * area),
        "relevance": with_relevance(picture, relevance),
    }
    pictures = {
        key: np.asarray(Image.fromarray(view).reduce(-(-max(window.shape) // THUMBNAIL)))
        for key, view in views.items()
    }
    properties = scene_properties(area, study.prediction.valid(window), relevance)
    return Chip(name, study.grid, properties, findings, pictures, cloudy)


def _cluster(job: Job, chips: list[Chip]) -> dict[int, list[Chip]]:
    """Types are numbered from 1 by rising coverage, and each lists its most typical chip first."""
    count, seed = job.options["clusters"], job.options["seed"]
    points = np.array([list(chip.properties.values()) for chip in chips])
    if len(np.unique(points, axis=0)) < max(FEWEST_CHIPS, count + 1):
        return {}
    points = scale(points)
    positions = TSNE(perplexity=min(30, (len(chips) - 1) / 3), random_state=seed).fit_transform(
        points
    )
    groups = KMeans(count, n_init=10, random_state=seed).fit_predict(positions)
    types = {}
    for number, group in enumerate(
        sorted(set(groups), key=lambda g: points[groups == g, 0].mean()), 1
    ):
        members = np.flatnonzero(groups == group)
        oddness = np.linalg.norm(points[members] - points[members].mean(0), axis=1)
        types[number] = [chips[index] for index in members[np.argsort(oddness)]]
        for index in members:
            chips[index].cluster, chips[index].position = number, tuple(positions[index].tolist())
    return types


def _conclusion(job: Job, count: int, usable: int, pooled: dict[int, Findings]) -> str:
    empty = f" {count - usable} had nothing to explain." if count > usable else ""
    if not pooled:
        needed = max(FEWEST_CHIPS, job.options["clusters"] + 1)
        return (
            f"t-SNE needs at least {needed} different chips and there are {usable}, so the "
            f"footprints have properties but no type.{empty}"
        )
    text = f"{usable} chips fall into {len(pooled)} types.{empty}"
    leads = {
        n: found.curves[RANDOM].auc - found.curves[str(SETTING)].auc
        for n, found in pooled.items()
        if found.curves
    }
    if len(leads) > 1:
        best, worst = max(leads, key=leads.__getitem__), min(leads, key=leads.__getitem__)
        text += (
            f" Explanations lead chance most in type {best} (by {leads[best]:.2f} of AUC) and "
            f"least in type {worst} (by {leads[worst]:.2f})."
        )
    return (
        f"{text} Chips left out of the curves for unlabelled pixels: "
        f"{job.record['too_unlabelled']}."
    )


def _write_footprints(job: Job, chips: list[Chip], types: int) -> None:
    crs = (
        chips[0].grid.crs
        if all(chip.grid.crs == chips[0].grid.crs for chip in chips)
        else CRS.from_epsg(4326)
    )

    def footprint(grid: Grid) -> shapely.Polygon:
        outline = shapely.get_coordinates(shapely.box(0, 0, *grid.shape[::-1]))
        return shapely.Polygon(reproject(grid.to_map(outline), grid.crs, crs))

    rows = [chip.row() for chip in chips]
    fields = {
        key: np.array([row[key] for row in rows], object if key == "name" else float)
        for key in rows[0]
    }
    fields["cluster"] = np.nan_to_num(fields["cluster"]).astype(np.int32)
    rules = [
        (f'"cluster" = {n}', colour, 110, text)
        for n, colour, _, text in styles.categories([f"Type {n + 1}" for n in range(types)], 1)
    ]
    style = styles.polygons([*rules, ('"cluster" = 0', "#999999", 0, "No type")], 0.4)
    shapes = np.array([footprint(chip.grid) for chip in chips])
    job.write_features("scenes", Grid((1, 1), Affine.identity(), crs), [(shapes, fields)], style)


def _write_report(job: Job, types: dict[int, list[Chip]], pooled: dict[int, Findings]) -> None:
    report = Report("Scene types", job.record["message"])
    if types:
        report.section(
            "Types",
            "The means of the seven properties. Relevance is from squares of 32 px without "
            "overlap, filled with the class mean.",
        )
        report.table(
            [
                {
                    "type": number,
                    "chips": len(members),
                    **{key: np.mean([c.properties[key] for c in members]) for key in PROPERTIES},
                }
                for number, members in types.items()
            ]
        )
        with report.figure("t-SNE of the chips") as (axes,):
            for number, colour, _, name in styles.categories(
                [f"type {number}" for number in types], 1
            ):
                axes.scatter(
                    *zip(*(chip.position for chip in types[number]), strict=True),
                    color=colour,
                    label=name,
                )
            axes.set(title="t-SNE of the chips", xticks=[], yticks=[])
            axes.figure.legend(loc="outside right center")
    for number, members in types.items():
        with_curves = [chip for chip in members if chip.findings.curves]
        report.section(
            f"Type {number}", f"Chips: {len(members)}. With a deletion curve: {len(with_curves)}."
        )
        report.pictures(f"The most typical is {members[0].name}.", members[0].pictures)
        with report.figure(f"Histogram and curves of type {number}", 2, height=3) as (left, right):
            plot_histogram(
                left, pooled[number].histograms[str(SETTING)], "Relevance and the shoreline"
            )
            right.set(
                title="Deletion curves",
                xlabel="share of squares deleted",
                ylabel="dice",
                visible=bool(with_curves),
            )
            for chip in with_curves[:50]:
                right.plot(*chip.findings.curves[str(SETTING)], color="#fdb863", linewidth=0.7)
            if with_curves:
                right.plot(
                    *pooled[number].curves[str(SETTING)], color="#e66101", linewidth=2, label="mean"
                )
                right.plot(*pooled[number].curves[RANDOM], "k--", label=RANDOM)
                right.legend()
    job.write_text("report", report.html())
