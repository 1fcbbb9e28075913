"""Score the held-out seal detector, and write the final one with its card.

python recipes/finish_seals.py DATA WORK_DIR
"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from PIL import Image
from train_seals import HELD_OUT_FLIGHT, SHRINK, new_network, outlines

from whymap.engine.methods.detection import detect_in_blocks
from whymap.engine.methods.scene import ArrayScene
from whymap.engine.methods.tiling import TiledModel
from whymap.models.card import METADATA_KEY, Card
from whymap.models.decoders import box_iou
from whymap.models.loading import WEIGHTS, load_model
from whymap.models.torch_backend import export_onnx

CONFIDENCE = 0.4
CARD = Card(
    name="seals",
    task="detection",
    bands=["red", "green", "blue"],
    units="8-bit",
    divisor=255,
    classes=["seal"],
    iou=0.5,
    description="Harbour seals on glacier ice, seen from a drone and about 80 px long. It has seen "
    "849 tiles from one fjord, nearly all with a seal, so expect false detections on rock and "
    "land.",
    credit="Trained on Glacier Bay tiles labelled by Duke University's Marine Robotics and Remote "
    "Sensing Lab (CC BY-SA 4.0). The architecture is Ultralytics' YOLOv8.",
    license="AGPL-3.0",
)


class Detector(torch.nn.Module):
    """The network behind the halving that it was trained with, with boxes in the input's pixels."""

    def __init__(self, checkpoint: Path) -> None:
        super().__init__()
        self.network = new_network()
        self.network.load_state_dict(torch.load(checkpoint, "cpu", weights_only=True))
        self.network.eval().fuse(verbose=False)
        self.network.model[-1].export, self.network.model[-1].format = True, "onnx"

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        rows = self.network(torch.nn.functional.avg_pool2d(image, SHRINK))
        return rows * torch.tensor([[SHRINK]] * 4 + [[1]])


def export(checkpoint: Path, card: Card, target: Path) -> Path:
    model = export_onnx(Detector(checkpoint).eval(), (1, 3, 640, 640))
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(card.to_json())})
    onnx.save(model, target)
    return target


def score(path: Path, images: list[Path]) -> dict[str, float]:
    """A detection is right if it overlaps a seal not yet taken with an IoU of at least 0.5."""
    model, results, seals = load_model(path), [], 0
    for image in images:
        scene = ArrayScene(np.asarray(Image.open(image)).transpose(2, 0, 1))
        scene.divisor = 255
        truth = np.array([[*o.min(0), *o.max(0)] for o in outlines(image)]).reshape(-1, 4)
        seals += len(truth)
        for row in detect_in_blocks(TiledModel(model, scene), [scene.read(scene.window)], 0.01)[0]:
            overlaps = box_iou(truth[:, :2], truth[:, 2:], row[:2], row[2:4])
            results.append((row[4], right := overlaps.max(initial=0) >= 0.5))
            truth = np.delete(truth, overlaps.argmax(), 0) if right else truth
    confidence, hits = np.array(sorted(results, reverse=True)).T
    precision = np.maximum.accumulate((hits.cumsum() / np.arange(1, len(hits) + 1))[::-1])[::-1]
    found = hits[confidence >= CONFIDENCE]
    scores = {
        "precision": found.mean(),
        "recall": found.sum() / seals,
        "AP50": precision @ hits / seals,
    }
    return {"seals": seals, **{name: round(float(value), 3) for name, value in scores.items()}}


def main(data: Path, work: Path) -> None:
    flight = sorted(data.glob(f"seals/*/images/{HELD_OUT_FLIGHT}*.jpg"))
    held_out = score(export(work / "held_out.pt", CARD, work / "held_out.onnx"), flight)
    print("Trained on one flight, scored on the other:", held_out)
    metrics = Card(metrics={"trained on one flight and scored on the other": held_out})
    final = export(work / "final.pt", CARD.overridden_by(metrics), WEIGHTS / "seals.onnx")
    for model in (final, data / "models" / "seals_yolov9t.onnx"):
        print(f"{model.name}, which has seen that flight:", score(model, flight))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
