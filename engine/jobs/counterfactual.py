from __future__ import annotations

from typing import Any

import numpy as np
import shapely

from ...window import Window
from ..counterfactuals import Editor
from ..feedback import Feedback
from ..io import styles
from ..io.writers import Features, RasterData
from ..job import Job
from ..layers import detection_fields
from ..methods.detection import Detections, detect, touching
from ..methods.editing import EditedScene, Mask, MaskSet, sham_masks
from ..methods.outcomes import Outcome
from ..methods.scene import ResampledScene, Scene, read_nearest
from ..methods.tasks import Tasks
from ..pictures import quicklook, tinted
from ..reports import Report
from ..study import Study

PICTURES = 60
STYLE = styles.polygons(
    [
        ('"role" = \'edited\' AND "flipped" = 1', "#e66101", 0, "Edited: no longer detected"),
        ('"role" = \'edited\' AND "flipped" = 0', "#5e3c99", 0, "Edited: still detected"),
        ("\"role\" = 'neighbour'", "#009e73", 0, "Neighbour that changed"),
        ("\"role\" = 'new'", "#f0e442", 0, "New detection"),
    ],
    0.6,
    'format_number("confidence_before", 2) || \' → \' || format_number("confidence_after", 2)',
    {"plausible": ["yes", "no", "unsure"]},
)
Gallery = list[tuple[str, dict[str, np.ndarray]]]


def run(job: Job) -> None:
    study = Study(job, job.feedback.part(0, 0.2))
    study.require(detector=True)
    editor, threshold = Editor(study), job.options["confidence"]
    # Edits must keep clear of every animal, not only of those in the area.
    study.all_detections = detect(study.network, threshold, study.tasks, study.feedback)
    nothing = study.detections[np.zeros(0, int)]
    features = [
        _features(study, "", Outcome(nothing, np.zeros(0, bool), np.zeros(0), nothing), np.zeros(0))
    ]
    rows: list[dict[str, Any]] = []
    gallery: Gallery = []
    job.record |= {"count": len(study.detections), "flip_rate": None, "confidence_drop": None}
    if len(study.detections):
        masks = editor.masks(job.feedback.part(0.2, 0.4))
        shams = sham_masks(study.scene, masks, study.all_detections, job.options["seed"])
        placed = np.array([sham is not None for sham in shams])
        for name, edited, sham in editor.scenes(
            masks, list(filter(None, shams)), job.feedback.part(0.4, 0.9)
        ):
            if not rows:
                _write_edited(study, edited)
            outcome, control = _outcome(study, edited, masks), _outcome(study, sham, masks)
            for kind, result in (("edit", outcome), ("sham", control))[: 1 + int(placed.any())]:
                rows.append(
                    {"environment": name, "kind": kind, **result.summary(study.network.tiles())}
                )
            sham_confidence = np.where(placed, control.confidence[control.chosen], np.nan)
            features.append(_features(study, name, outcome, sham_confidence))
            room = PICTURES if job.options["edit"] != "background" else 4
            gallery += _gallery(study, name, edited, masks[:room], outcome)
        _conclude(job, rows, int((~placed).sum()))
    else:
        _write_edited(study, study.scene)
        job.conclude("Nothing was detected, so nothing was edited.")
    job.write_features("counterfactuals", study.grid, features, STYLE)
    job.write_table(
        "effects", rows, None if rows else ["environment", "kind", "flip_rate", "confidence_drop"]
    )
    _write_report(study, rows, gallery)


def _outcome(study: Study, edited: EditedScene, masks: list[Mask]) -> Outcome:
    """Only tiles that hold an edit or an edited animal are run again."""
    animals, tiles = MaskSet(masks), study.network.tiles()
    again = {
        tile.window for tile in tiles if edited.touches(tile.window) or animals.near(tile.window)
    }
    after = detect(
        study.network.on(edited),
        study.options["confidence"],
        Tasks(),
        Feedback(),
        again.__contains__,
    )
    before = study.all_detections
    rerun = np.array([tile.window in again for tile in tiles])[before.tiles]
    # In an overlap, a tile that ran again also sees animals that belong to one that did not.
    near = rerun | np.any([touching(before.boxes, window) for window in again], 0)
    outcome = Outcome.of(before[near], study.chosen[near], after)
    outcome.confidence = np.where(rerun[near], outcome.confidence, outcome.before.confidence)
    return outcome


def _conclude(job: Job, rows: list[dict[str, Any]], without_sham: int) -> None:
    def mean(kind: str, key: str) -> float | None:
        values = [row[key] for row in rows if row["kind"] == kind]
        return float(np.mean(values)) if values else None

    for key in ("flip_rate", "confidence_drop", "detection_flip_rate", "detection_confidence_drop"):
        job.record |= {key: mean("edit", key), f"sham_{key}": mean("sham", key)}
    job.record |= {"environments": rows, "without_sham": without_sham}
    record, verb = (
        job.record,
        {"remove": "Removal", "replace": "Replacement", "background": "A new background"},
    )
    control = "There was no animal-free place for a sham edit."
    if record["sham_flip_rate"] is not None:
        control = (
            f"The sham edit ends {record['sham_detection_flip_rate']:.0%} and lowers it by "
            f"{record['sham_detection_confidence_drop']:.2f}."
        )
    job.conclude(
        f"{verb[job.options['edit']]} ends {record['detection_flip_rate']:.0%} of the "
        f"{record['count']} edited "
        f"detections, and lowers their confidence by {record['detection_confidence_drop']:.2f} on "
        f"average. {control}"
    )


def _features(study: Study, environment: str, outcome: Outcome, sham: np.ndarray) -> Features:
    def part(
        role: str, found: Detections, before: Any, after: Any, sham: Any = np.nan
    ) -> dict[str, np.ndarray]:
        before, after, sham = (
            np.broadcast_to(np.asarray(v, float), len(found)) for v in (before, after, sham)
        )
        return {
            "role": np.full(len(found), role, object),
            "environment": np.full(len(found), environment, object),
            "class": detection_fields(study, found)["class"],
            "confidence_before": before,
            "confidence_after": after,
            "confidence_drop": before - after,
            "flipped": (after == 0).astype(np.int32),
            "sham_confidence": sham,
            "plausible": np.full(len(found), None, object),
            "comment": np.full(len(found), None, object),
            "shape": shapely.box(*found.boxes.T),
        }

    before, chosen, changed = outcome.before, outcome.chosen, outcome.changed_neighbours
    parts = [
        part("edited", before[chosen], before.confidence[chosen], outcome.confidence[chosen], sham),
        part("neighbour", before[changed], before.confidence[changed], outcome.confidence[changed]),
        part("new", outcome.new, 0, outcome.new.confidence),
    ]
    fields = {name: np.concatenate([entry[name] for entry in parts]) for name in parts[0]}
    return fields.pop("shape"), fields


def _write_edited(study: Study, edited: Scene) -> None:
    """On the input's grid and in its type, so that every pixel outside the edits is as it was."""
    reading = study.reading
    old, new = reading.grid.shape, reading.output_grid.shape

    def changed(window: Window) -> np.ndarray:
        return np.asarray((edited.read(window).pixels != study.scene.read(window).pixels).any(0))

    def read(window: Window) -> np.ndarray:
        pixels, valid = (edited if old == new else reading.native).read(window)
        if old != new and (edits := read_nearest(changed, old, new, window)).any():
            pixels = np.where(edits, ResampledScene(edited, new).read(window).pixels, pixels)
        pixels = pixels / np.float32(reading.conversion.gain)
        return np.concatenate(
            [pixels.round() if reading.dtype.kind in "iu" else pixels, valid[None]]
        )

    names = study.model.card.bands or [""] * study.scene.bands
    study.job.write_raster(
        "edited", reading.output_grid, RasterData(read, names, reading.dtype.name, None), None
    )


def _gallery(
    study: Study, name: str, edited: Scene, masks: list[Mask], outcome: Outcome
) -> Gallery:
    gallery = []
    confidences = outcome.before.confidence[outcome.chosen], outcome.confidence[outcome.chosen]
    for number, (mask, before, after) in enumerate(zip(masks, *confidences, strict=False), 1):
        (top, left, bottom, right), half = mask.window, max(mask.window.shape)
        view = (
            Window(0, 0, 0, 0)
            .shift((top + bottom) // 2, (left + right) // 2)
            .grow(half)
            .clip(edited.window)
        )
        original = quicklook(study.scene, view)
        marked = tinted(original, styles.EVIDENCE[1], 0.55 * mask.feathered(view))
        result = f"{after:.2f}" if after else "not detected"
        gallery.append(
            (
                f"Detection {number}, {name}: {before:.2f} → {result}",
                {"original": original, "mask": marked, "edit": quicklook(edited, view)},
            )
        )
    return gallery


def _write_report(study: Study, rows: list[dict[str, Any]], gallery: Gallery) -> None:
    report = Report(f"Counterfactuals for {study.name}", study.job.record["message"])
    if rows:
        report.section(
            "Effect",
            "An image is a tile that held an edited detection, and it flips if no detection is "
            "left in it. "
            "The sham makes the same edit nearby, where there is no animal: its effect is the "
            "edit's own.",
        )
        report.table(rows)
        report.section(
            "Edits",
            f"Up to {PICTURES} are shown. Record whether each is plausible in the counterfactuals "
            "layer.",
        )
    for caption, pictures in gallery[:PICTURES]:
        report.pictures(caption, pictures)
    study.job.write_text("report", report.html())
