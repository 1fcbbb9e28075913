"""Train the bundled `seals` detector: a slim YOLOv8n from scratch on the Glacier Bay tiles.

    python recipes/train_seals.py DATA/seals WORK_DIR [STAGE ...]

`held_out` sees one flight, so that the other can score it (recipes/finish_seals.py), and `final`
sees every tile. All stages resume from their checkpoints. Needs `ultralytics`.
"""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
import torch
from PIL import Image
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel, yaml_model_load
from ultralytics.utils.torch_utils import ModelEMA

HELD_OUT_FLIGHT = "JHI_FullSurvey"
FIRST_FLIGHT = "JHI_Maiden1"
SHRINK = 2  # seals are 80 px long, so the network starts by halving its input
CROP = 128
BATCH = 16


class Stage(NamedTuple):
    after: str | None
    flight: str
    steps: int
    across: int = 1
    rate: float = 2e-3
    class_gain: float = 0.5
    any_angle: bool = True


# Many outlines are boxes, which grow when turned, so the last stages turn by right angles only.
# They also join crops, so that the network sees pictures as large as those it will be given.
JOINED = {"across": 2, "rate": 1.2e-3, "class_gain": 1.0, "any_angle": False}
STAGES = {
    "one_flight": Stage(None, FIRST_FLIGHT, 3000),
    "held_out": Stage("one_flight", FIRST_FLIGHT, 1200, **JOINED),
    "all_flights": Stage("one_flight", "", 3500),
    "final": Stage("all_flights", "", 2000, **JOINED),
}

Tile = tuple[np.ndarray, list[np.ndarray]]


def outlines(image: Path, side: int = 640) -> list[np.ndarray]:
    """The labelled seal outlines of a tile, in pixels."""
    label = image.parent.parent / "labels" / f"{image.stem}.txt"
    rows = [line.split()[1:] for line in label.read_text().splitlines() if line.strip()]
    return [np.array(row, float).reshape(-1, 2) * side for row in rows]


def random_crop(
    tile: Tile, rng: np.random.Generator, any_angle: bool
) -> tuple[np.ndarray, list[list[float]]]:
    """A turned, scaled and recoloured crop."""
    image, seals = tile
    centre = rng.uniform(CROP / 3, image.shape[0] - CROP / 3, 2)
    if seals and rng.random() < 0.7:
        centre = seals[rng.integers(len(seals))].mean(0) + rng.uniform(-0.5, 0.5, 2) * CROP
    angle = rng.uniform(0, 360) if any_angle and rng.random() < 0.6 else 90.0 * rng.integers(4)
    warp = cv2.getRotationMatrix2D(tuple(centre), angle, math.exp(rng.uniform(-0.4, 0.3)))
    warp[:, 2] += CROP / 2 - centre
    if rng.random() < 0.5:
        warp[0] = -warp[0] + [0, 0, CROP]
    crop = cv2.warpAffine(image, warp, (CROP, CROP), borderValue=(114, 114, 114)) / np.float32(255)
    grey = crop.mean(2, keepdims=True)
    crop = grey + (crop - grey) * np.float32(rng.uniform(0.5, 1.5))
    gain = (rng.uniform(0.65, 1.3) * rng.uniform(0.94, 1.06, 3)).astype(np.float32)
    crop = np.clip(crop * gain, 1e-3, 1) ** np.float32(math.exp(rng.uniform(-0.3, 0.3)))
    boxes = []
    for outline in seals:
        whole = shapely.MultiPoint(outline @ warp[:, :2].T + warp[:, 2]).convex_hull
        seen = shapely.clip_by_rect(whole, 0, 0, CROP, CROP)
        if seen.area > max(0.2 * whole.area, 10):
            x0, y0, x1, y1 = np.array(seen.bounds) / CROP
            boxes.append([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0])
    return crop, boxes


def random_batch(
    tiles: list[Tile], rng: np.random.Generator, stage: Stage
) -> dict[str, torch.Tensor]:
    """Crops, joined into pictures of `across` by `across`."""
    across, count = stage.across, round(BATCH / stage.across**2)
    pictures, rows = np.zeros((count, across * CROP, across * CROP, 3), np.float32), []
    for picture, row, column in np.ndindex(count, across, across):
        crop, boxes = random_crop(tiles[rng.integers(len(tiles))], rng, stage.any_angle)
        pictures[picture, row * CROP : (row + 1) * CROP, column * CROP : (column + 1) * CROP] = crop
        rows += [[picture, *np.add(box, [column, row, 0, 0]) / across] for box in boxes]
    labels = torch.tensor(rows, dtype=torch.float32).reshape(-1, 5)
    return {
        "img": torch.from_numpy(pictures).permute(0, 3, 1, 2),
        "batch_idx": labels[:, 0],
        "cls": torch.zeros(len(labels), 1),
        "bboxes": labels[:, 1:],
    }


def new_network() -> Any:
    design = {**yaml_model_load("yolov8n.yaml"), "scales": {"n": [0.33, 0.25, 512]}}
    network: Any = DetectionModel(design, nc=1, verbose=False)
    network.args = get_cfg()
    network.names = {0: "seal"}
    return network


def fit(network: Any, images: list[Path], checkpoint: Path, stage: Stage) -> None:
    """The checkpoint also holds the moving average of the weights, which is what is used."""
    side = 640 // SHRINK
    pictures = (np.asarray(Image.open(path).reduce(SHRINK)) for path in images)
    tiles = list(zip(pictures, (outlines(path, side) for path in images), strict=True))
    network.to(memory_format=torch.channels_last).train()
    weights = [p for p in network.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in weights if p.ndim > 1], "weight_decay": 0.05},
        {"params": [p for p in weights if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    average = ModelEMA(network, decay=0.998, tau=500)
    steps, network.args.cls = stage.steps, stage.class_gain
    criterion = network.init_criterion()
    start = 0
    if checkpoint.exists():
        state = torch.load(checkpoint, weights_only=True)
        network.load_state_dict(state["network"])
        average.ema.load_state_dict(state["average"])
        optimiser.load_state_dict(state["optimiser"])
        start = average.updates = state["step"]
    for step in range(start + 1, steps + 1):
        for group in optimiser.param_groups:
            group["lr"] = stage.rate * min(step / 100, 1) * (1 - 0.98 * step / steps)
        batch = random_batch(tiles, np.random.default_rng([steps, step]), stage)
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            loss = criterion(network(batch["img"]), batch)[0].sum()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 10.0)
        optimiser.step()
        average.update(network)
        if step % 100 == 0 or step == steps:
            print(f"{checkpoint.stem} {step}/{steps} loss {loss.item() / BATCH:.2f}", flush=True)
            parts = {"network": network, "average": average.ema, "optimiser": optimiser}
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save({**state, "step": step}, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)


def main(data: Path, work: Path, wanted: list[str]) -> None:
    work.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(42)
    cv2.setNumThreads(0)
    for name in wanted or STAGES:
        network, stage = new_network(), STAGES[name]
        if stage.after:
            network.load_state_dict(
                torch.load(work / f"{stage.after}.pt", weights_only=True)["average"]
            )
        fit(network, sorted(data.glob(f"*/images/{stage.flight}*.jpg")), work / f"{name}.pt", stage)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
