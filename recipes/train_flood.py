"""Train the bundled `flood` model with `whymap train`, and score the recipe on unseen events.

    python recipes/train_flood.py DATA/sen1floods11 WORK_DIR

Three models are each trained without a third of the events and scored on those, beside two
thresholds. The bundled model is a fourth, trained in the same way on all of them.
"""

from __future__ import annotations

import dataclasses
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import rasterio
from scipy import ndimage
from skimage.filters import threshold_otsu

import whymap
from whymap.models.card import METADATA_KEY, Card
from whymap.models.loading import WEIGHTS

FOLDS = (["India", "Ghana", "Somalia"], ["Spain", "Bolivia"], ["USA", "Pakistan", "Sri-Lanka"])
STEPS, WIDTH = 700, 8
DESCRIPTION = (
    "Open water in calibrated Sentinel-1 VV and VH. It has seen very little data: 10 labelled chips "
    "of 512 px from 8 flood events, about 260 km² in all. Expect mistakes on radar shadow, sand, "
    "snow, wind-roughened water, towns and flooded vegetation. Use it to try Whymap, not to "
    "direct a response."
)
CREDIT = (
    "Trained on Sen1Floods11 (Bonafilia et al. 2020), labelled by Cloud to Street. "
    "Contains modified Copernicus Sentinel data."
)


def trained(data: Path, out: Path, **options: object) -> Path:
    if not (out / "model.onnx").exists():
        whymap.train(data, out=out, steps=STEPS, width=WIDTH, **options)
    return out / "model.onnx"


def water_maps(chip: Path, model: Path) -> dict[str, np.ndarray]:
    with rasterio.open(chip) as dataset:
        vh = dataset.read(2)
    valid = np.isfinite(vh)
    smooth = ndimage.uniform_filter(np.where(valid, vh, np.nanmean(vh)), 5)
    return {
        "U-Net": whymap.predict(chip, model=model).read("classes", 1) == 1,
        "Otsu on VH": vh < threshold_otsu(vh[valid]),
        "Otsu on smoothed VH": smooth < threshold_otsu(smooth[valid]),
        "smoothed VH < -22 dB": smooth < -22,
    }


def held_out_iou(data: Path, work: Path) -> dict[str, float]:
    """Pooled over the labelled pixels of all events, each predicted by the model that left it out."""
    tallies: dict[str, dict[str, np.ndarray]] = {}
    for number, events in enumerate(FOLDS):
        model = trained(data, work / f"fold{number}", hold_out=events)
        for event in events:
            for chip in sorted(data.glob(f"S1Hand/{event}_*.tif")):
                with rasterio.open(str(chip).replace("S1Hand", "LabelHand")) as dataset:
                    labels = dataset.read(1)
                for method, water in water_maps(chip, model).items():
                    tally = [
                        (water & (labels == 1)).sum(),
                        ((water & (labels == 0)) | (labels == 1)).sum(),
                    ]
                    for group in (event, "all"):
                        row = tallies.setdefault(group, {})
                        row[method] = row.get(method, 0) + np.array(tally)
    scores = {g: {m: round(t[0] / t[1], 3) for m, t in row.items()} for g, row in tallies.items()}
    for group, row in scores.items():
        print(f"{group:10}", *(f"{method}: {iou:.3f}" for method, iou in row.items()), sep="   ")
    return {method: float(iou) for method, iou in scores["all"].items()}


def main(data: Path, work: Path) -> None:
    model = onnx.load(trained(data, work / "all", split="none"))
    metrics = {"water IoU on events left out of training": held_out_iou(data, work)}
    card = dataclasses.replace(
        Card.from_json(json.loads(model.metadata_props[0].value)),
        name="flood",
        target="water",
        description=DESCRIPTION,
        credit=CREDIT,
        license="GPL-3.0-or-later",
        metrics=metrics,
    )
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(card.to_json())})
    onnx.save(model, WEIGHTS / "flood.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
