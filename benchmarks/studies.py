"""The papers' findings, measured with the bundled models on the real data."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterator
from pathlib import Path

import measuring as m
import numpy as np
import pyogrio
import scenes
import shapely
from measuring import Row
from PIL import Image, ImageDraw
from scipy.stats import spearmanr

import whymap

WET = ("India_900498", "Spain_7370579", "USA_905409", "Pakistan_849790", "Bolivia_312675")
PAPER_TILES = 44


def counterfactuals(work: Path) -> Iterator[Row]:
    """Counterfactuals with the bundled detector, on 44 tiles. SAM=NAME chooses another SAM"""
    cut_out = work / "boat.png"
    _boat().save(cut_out)
    edits = {"remove": {}, "replace": {"images": cut_out}, "background": {}}
    sam = {"sam_model": os.environ["SAM"]} if "SAM" in os.environ else {}
    for mask in ("box", "sam"):
        found = [
            [
                whymap.counterfactual(tile, edit=e, mask=mask, **sam, **edits[e]).record
                for e in edits
            ]
            for tile in scenes.seal_tiles(PAPER_TILES)
        ]
        for edit, every in zip(edits, zip(*found, strict=True), strict=True):
            records = [record for record in every if record["count"]]
            keys = ("flip_rate", "confidence_drop", "detection_flip_rate", "sham_flip_rate")
            means = {k: np.nanmean(np.array([r[k] for r in records], float)) for k in keys}
            yield {"edit": edit, "mask": mask, "images": len(records), **means}


def _boat() -> Image.Image:
    picture = Image.new("RGBA", (200, 70))
    draw = ImageDraw.Draw(picture)
    draw.polygon([(2, 8), (130, 2), (198, 35), (130, 68), (2, 62)], "#b3382c", "#eeeeee", 5)
    for left in (40, 95):
        draw.rectangle([left, 9, left + 14, 61], "#c9a66b")
    return picture


def counting(work: Path) -> Iterator[Row]:
    """Counts on a mosaic of 64 tiles as it shifts against the model's tiles"""
    mosaic = scenes.seal_mosaic(8, 8) | 1
    for model in ("seals", m.YOLO):
        counts = []
        for shift in (0, 97, 230, 411):
            moved = np.pad(mosaic, ((0, 0), (shift, 0), (shift, 0)))
            path = scenes.save(work / "mosaic.tif", moved, nodata=0, **scenes.DRONE)
            counts.append(whymap.detect(path, model=model).record["count"])
        result = f"{counts}: {np.ptp(counts) / np.mean(counts):.1%}"
        yield {"check": f"shifts, {Path(model).stem}", "result": result}


def boxes(work: Path) -> Iterator[Row]:
    """Boxes of seals_yolov9t.onnx against Ultralytics' own"""
    os.environ["YOLO_OFFLINE"], os.environ["YOLO_AUTOINSTALL"] = "true", "false"
    from ultralytics import YOLO

    peer, gaps = YOLO(m.YOLO, "detect"), []
    for tile in scenes.seal_tiles(20):
        picture = Image.open(tile).convert("RGB")  # JPEG decoders differ, so both get these pixels
        pixels = np.asarray(picture).transpose(2, 0, 1)
        theirs = peer(picture, conf=0.4, verbose=False)[0].boxes.xyxy.numpy()
        shapes = shapely.from_wkb(
            pyogrio.raw.read(whymap.detect(pixels, model=m.YOLO).files["detections"])[2]
        )
        ours = abs(shapely.bounds(shapes))[:, [0, 3, 2, 1]]
        gaps += list(abs(ours - theirs).max(1)) if len(ours) == len(theirs) else [np.inf]
    yield {"check": f"{len(gaps)} boxes on 20 tiles", "result": f"at most {max(gaps):.2g} px apart"}


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def perturbations(work: Path) -> Iterator[Row]:
    """The SAR paper's study with the bundled flood model. FULL=1 runs the paper's whole grid"""
    chips, out = m.chips(WET), Path("build/perturbations")
    fills = ["class-mean", "minimum", "local-sample", "patch", "shuffle"]
    grid = {"shapes": "tiles", "sizes": [8, 32, 128], "fills": fills, "repeats": 1, "points": 8}
    labels, preset = (
        scenes.DATA / "sen1floods11/LabelHand",
        "paper" if os.environ.get("FULL") else "none",
    )
    result = whymap.compare(chips, labels=labels, preset=preset, mode="fast", out=out, **grid)
    print(result.record["message"], f"The report is in {out}.\n")
    pairs = {(p["first"], p["second"]): p["rank_correlation"] for p in _rows(result.files["pairs"])}
    facts = ("auc", "mean_size", "positive_share", "mean_inside", "mean_at_edge", "mean_outside")
    for row in (rows := _rows(result.files["settings"])):
        beside = pairs.get((row["setting"].replace(row["fill"], "class-mean"), row["setting"]), 1)
        numbers = {fact.replace("_", " "): float(row[fact]) for fact in facts}
        yield {"setting": row["setting"], **numbers, "corr. with class-mean": float(beside)}
    lead = [
        (float(r["mean_inside"]) - float(r["mean_outside"])) / float(r["mean_size"]) for r in rows
    ]
    correlation = spearmanr(lead, [float(row["auc"]) for row in rows])[0]
    print(f"\nRank correlation of water's lead over the background with AUC: {correlation:.2f}")
