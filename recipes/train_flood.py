"""Train the bundled `flood` model with `whymap train`, and score the recipe on unseen events.

    python recipes/train_flood.py DATA WORK_DIR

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

FOLDS = (["USA", "Pakistan", "Sri-Lanka"], ["Spain", "Bolivia"], ["India", "Ghana", "Somalia"])
MISLABELLED = "Pakistan"  # its labels hardly match the radar, so it is scored but not learnt
TRAINING = {"steps": 700, "width": 8, "crop": 64, "split": "none", "classes": "dry,water"}
DESCRIPTION = (
    "Open water in calibrated Sentinel-1 VV and VH. It has seen very little data: 9 labelled chips "
    "of 512 px from 7 flood events, about 200 km² in all. Expect mistakes on radar shadow, sand, "
    "snow, wind-roughened water, towns and flooded vegetation. Use it to try Whymap, not to "
    "direct a response."
)
CREDIT = (
    "Trained on Sen1Floods11 (Bonafilia et al. 2020), labelled by Cloud to Street. "
    "Contains modified Copernicus Sentinel data."
)


def labels_of(chip: Path) -> Path:
    return Path(str(chip).replace("S1Hand", "LabelHand"))


def trained(data: Path, out: Path, left_out: list[str]) -> Path:
    unused = (*left_out, MISLABELLED)
    chips = [p for p in sorted(data.glob("sen1floods11/S1Hand/*")) if not p.name.startswith(unused)]
    if not (out / "model.onnx").exists():
        whymap.train(chips, labels=list(map(labels_of, chips)), out=out, **TRAINING)
    return out / "model.onnx"


def tallies(files: list[Path], labels: Path, model: Path) -> dict[str, np.ndarray]:
    """For each method, the pixels in the intersection and in the union. VH is the last band."""
    with rasterio.open(files[-1]) as dataset, rasterio.open(labels) as labelled:
        vh, truth = dataset.read(dataset.count, masked=True).filled(np.nan), labelled.read(1)
    valid = np.isfinite(vh)
    smooth = ndimage.uniform_filter(np.where(valid, vh, np.nanmean(vh)), 5)
    maps = {
        "U-Net": whymap.predict(files[0], stack=files[1:], model=model).read("classes", 1) == 1,
        "Otsu on VH": vh < threshold_otsu(vh[valid]),
        "smoothed VH < -22 dB": smooth < -22,
    }
    wet, dry = valid & (truth == 1), valid & (truth == 0)
    return {name: np.array([(m & wet).sum(), (m & dry | wet).sum()]) for name, m in maps.items()}


def pooled_iou(title: str, chips: list[dict[str, np.ndarray]]) -> dict[str, float]:
    sums = {method: np.sum([chip[method] for chip in chips], 0) for method in chips[0]}
    scores = {method: round(float(both / max(either, 1)), 3) for method, (both, either) in sums.items()}
    print(title, scores, flush=True)
    return scores


def held_out_iou(data: Path, work: Path) -> dict[str, float]:
    """Each event is predicted by the model that left it out."""
    everything = []
    for number, events in enumerate(FOLDS):
        model = trained(data, work / f"fold{number}", events)
        for event in events:
            chips = sorted(data.glob(f"sen1floods11/S1Hand/{event}_*"))
            everything += (found := [tallies([chip], labels_of(chip), model) for chip in chips])
            pooled_iou(event, found)
    return pooled_iou("all events", everything)


def other_dataset_iou(data: Path, model: Path) -> dict[str, float]:
    """Chips that had no part in choosing the recipe."""
    labels = sorted(data.glob("sentinel1/split_bands_db/?????.tif"))
    pairs = [[p.with_stem(f"{p.stem}_{band}") for band in ("vv", "vh")] for p in labels]
    return pooled_iou("DrivenData", [tallies(*c, model) for c in zip(pairs, labels, strict=True)])


def main(data: Path, work: Path) -> None:
    metrics = {"water IoU on events left out of training": held_out_iou(data, work)}
    final = trained(data, work / "all", [])
    metrics["water IoU on three chips of another dataset"] = other_dataset_iou(data, final)
    model = onnx.load(final)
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
