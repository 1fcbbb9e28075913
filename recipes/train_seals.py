"""Train the bundled `seals` detector: a slim YOLOv8 from scratch on the Glacier Bay tiles.

    python recipes/train_seals.py DATA/seals WORK_DIR [held_out] [final]

`held_out` leaves one flight out, so that this can score it (recipes/finish_seals.py), and `final`
goes on from there with every tile, dwelling on its mistakes. Both resume from their checkpoints,
and take about an hour on one core. Needs `ultralytics`.
"""

from __future__ import annotations

import math
import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import shapely
import torch
from PIL import Image
from torchvision.ops import box_convert, box_iou
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel, yaml_model_load
from ultralytics.utils.torch_utils import ModelEMA

HELD_OUT_FLIGHT = "JHI_FullSurvey"
SHRINK = 2  # seals are 80 px long, so the network starts by halving its input
WIDTH = 0.25
CROP = 256  # in a tile's pixels
PICTURES = 4  # in a batch, each of 2 x 2 crops
SCHEDULES = {"held_out": (6000, 3e-3), "final": (4000, 1.5e-3)}  # steps, and the top learning rate

Tile = tuple[np.ndarray, list[np.ndarray]]
Batch = dict[str, torch.Tensor]


def outlines(image: Path, side: int = 640) -> list[np.ndarray]:
    """The labelled seal outlines of a tile, in pixels."""
    label = image.parent.parent / "labels" / f"{image.stem}.txt"
    rows = [line.split()[1:] for line in label.read_text().splitlines() if line.strip()]
    return [np.array(row, float).reshape(-1, 2) * side for row in rows]


def random_crop(
    tile: Tile, rng: np.random.Generator, spot: np.ndarray | None
) -> tuple[np.ndarray, list[list[float]]]:
    """A turned and scaled crop, around `spot` if given, and its boxes as shares of its side."""
    (image, seals), side = tile, CROP // SHRINK
    centre = rng.uniform(side / 3, len(image) - side / 3, 2)
    if spot is not None:
        centre = spot + rng.uniform(-0.35, 0.35, 2) * side
    elif seals and rng.random() < 0.6:
        centre = seals[rng.integers(len(seals))].mean(0) + rng.uniform(-0.5, 0.5, 2) * side
    # Most outlines are boxes, which grow when turned, so turns stay close to right angles.
    angle = 90.0 * rng.integers(4) + rng.normal(0, 3)
    warp = cv2.getRotationMatrix2D(tuple(centre), angle, math.exp(rng.uniform(-0.45, 0.35)))
    warp[:, 2] += side / 2 - centre
    if rng.random() < 0.5:
        warp[0] = -warp[0] + [0, 0, side]
    crop = cv2.warpAffine(image, warp, (side, side), borderValue=[int(rng.choice([0, 114]))] * 3)
    boxes = []
    for outline in seals:
        whole = shapely.multipoints(outline @ warp[:, :2].T + warp[:, 2]).convex_hull
        seen = shapely.clip_by_rect(whole, 0, 0, side, side)
        if seen.area > max(0.2 * whole.area, 40 / SHRINK**2):
            x0, y0, x1, y1 = np.array(seen.bounds) / side
            boxes.append([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0])
    if not boxes and rng.random() < 0.3:
        draw_decoy(crop, rng)
    return crop, boxes


def draw_decoy(crop: np.ndarray, rng: np.random.Generator) -> None:
    """A gaudy shape of a seal's size: without these, anything that lies on ice is a seal."""
    light = cv2.blur(crop[..., 0], (15, 15)) * rng.uniform(0.7, 1, crop.shape[:2])
    centre = np.unravel_index(light.argmax(), light.shape)[::-1]
    turns, heading = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(5, 20))), rng.uniform(0, np.pi)
    shape = rng.uniform(20, 55) * np.cos(turns) + rng.uniform(8, 30) * 1j * np.sin(turns)
    for scale in (1, rng.uniform(0.3, 0.8))[: rng.integers(1, 3)]:
        hsv = rng.integers([0, 170, 130], [180, 256, 256]).astype(np.uint8)
        colour = cv2.cvtColor(hsv[None, None], cv2.COLOR_HSV2RGB)[0, 0].tolist()
        points = shape * np.exp(1j * heading) * scale / SHRINK + complex(*centre)
        corners = np.column_stack([points.real, points.imag]).astype(np.int32)
        cv2.fillPoly(crop, [corners], colour, cv2.LINE_AA)


class Batches:
    """One batch for each step. Crops are joined, which also cuts seals as a tile's edge does."""

    def __init__(self, images: list[Path]) -> None:
        self._tiles = [
            (np.asarray(Image.open(path).reduce(SHRINK)), outlines(path, 640 // SHRINK))
            for path in images
        ]
        self._spots = np.zeros((0, 4))  # tile, x, y, and how wrong a network was there

    @torch.no_grad()
    def find_hard_spots(self, network: Any) -> None:
        """Most seals are easy, so half of the crops go to misses and false detections."""
        spots, device = [], next(network.parameters()).device
        for index, (image, seals) in enumerate(self._tiles):
            picture = torch.tensor(image, device=device).permute(2, 0, 1)[None] / 255
            rows = network(picture)[0][0].T.cpu()
            truth = torch.tensor([[*o.min(0), *o.max(0)] for o in seals]).reshape(-1, 4).float()
            overlaps = box_iou(truth, box_convert(rows[:, :4], "cxcywh", "xyxy"))
            for seal, found in zip(seals, ((overlaps > 0.5) * rows[:, 4]).amax(1), strict=True):
                spots.append([index, *seal.mean(0), max(0.75 - found.item(), 0)])
            false = rows[:, 4] * (overlaps < 0.3).all(0)
            spots.append([index, *rows[false.argmax(), :2].tolist(), false.max().item() ** 2])
        self._spots = np.array(spots)

    def _crop(self, rng: np.random.Generator) -> tuple[np.ndarray, list[list[float]]]:
        if len(self._spots) and rng.random() < 0.5:
            spot = rng.choice(self._spots, p=self._spots[:, 3] / self._spots[:, 3].sum())
            return random_crop(self._tiles[int(spot[0])], rng, spot[1:3])
        return random_crop(self._tiles[rng.integers(len(self._tiles))], rng, None)

    def __getitem__(self, step: int) -> Batch:
        rng, side = np.random.default_rng(step), CROP // SHRINK
        pictures, rows = np.zeros((PICTURES, 2, side, 2, side, 3), np.uint8), []
        for picture, row, column in np.ndindex(PICTURES, 2, 2):
            crop, boxes = self._crop(rng)
            pictures[picture, row, :, column] = crop
            rows += [[picture, *np.add(box, [column, row, 0, 0]) / 2] for box in boxes]
        labels = torch.tensor(rows, dtype=torch.float32).reshape(-1, 5)
        return {
            "img": torch.from_numpy(pictures),
            "batch_idx": labels[:, 0],
            "cls": torch.zeros(len(labels), 1),
            "bboxes": labels[:, 1:],
        }


def recoloured(crops: torch.Tensor) -> torch.Tensor:
    """Each crop of [B, 2, h, 2, w, 3] in its own light and noise, as pictures [B, 3, 2h, 2w]."""

    def uniform(low: float, high: float, channels: int = 1) -> torch.Tensor:
        shape = len(crops), 2, 1, 2, 1, channels
        return torch.empty(shape, device=crops.device).uniform_(low, high)

    colours = crops / 255
    grey = colours.mean(5, keepdim=True)
    colours = torch.lerp(grey, colours, uniform(0.5, 1.5)) * uniform(0.93, 1.07, 3)
    colours = (colours * uniform(0.6, 1.35)).clamp(1e-3, 1) ** uniform(-0.4, 0.4).exp()
    colours += torch.randn_like(colours) * uniform(-0.03, 0.03).clamp(min=0)
    return colours.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)


def new_network() -> Any:
    design = {**yaml_model_load("yolov8n.yaml"), "scales": {"n": [0.33, WIDTH, 512]}}
    network: Any = DetectionModel(design, nc=1, verbose=False)
    network.args = get_cfg(overrides={"cls": 1.0})
    network.names = {0: "seal"}
    return network


def fit(images: list[Path], weights: Path, start: Path | None) -> None:
    """Writes the moving average of the network's weights."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = new_network().to(device, memory_format=torch.channels_last).train()
    batches = Batches(images)
    if start:
        network.load_state_dict(torch.load(start, device, weights_only=True))
        batches.find_hard_spots(network.eval())
        network.train()
    count, rate = SCHEDULES[weights.stem]
    trained = [p for p in network.parameters() if p.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": 0.1},
        {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    average, criterion = ModelEMA(network, decay=0.998, tau=500), network.init_criterion()
    parts = {"network": network, "average": average.ema, "optimiser": optimiser}
    checkpoint = weights.with_suffix(".checkpoint")
    if checkpoint.exists():
        state = torch.load(checkpoint, device, weights_only=True)
        average.updates = state["step"]
        for name, part in parts.items():
            part.load_state_dict(state[name])
    for step in range(average.updates + 1, count + 1):
        for group in optimiser.param_groups:
            group["lr"] = rate * min(step / 100, 1) * (1 - 0.98 * step / count)
        batch = {name: values.to(device) for name, values in batches[step].items()}
        pictures = recoloured(batch["img"])
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            outputs = network(pictures)
        outputs = torch.utils._pytree.tree_map(torch.Tensor.float, outputs)
        loss = criterion(outputs, batch)[0].sum()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, 10.0)
        optimiser.step()
        average.update(network)
        if step % 250 == 0 or step == count:
            print(f"{weights.stem} {step}/{count} loss {loss.item() / PICTURES:.2f}", flush=True)
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save({**state, "step": step}, checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)
            torch.save(state["average"], weights)


def main(data: Path, work: Path, stages: list[str]) -> None:
    work.mkdir(parents=True, exist_ok=True)
    cv2.setNumThreads(0)
    torch.backends.cudnn.benchmark = True
    tiles = sorted(data.glob("*/images/*.jpg"))
    others = [path for path in tiles if not path.name.startswith(HELD_OUT_FLIGHT)]
    images = {"held_out": others, "final": tiles}
    for stage in stages or images:
        torch.manual_seed(42)
        start = work / "held_out.pt" if stage == "final" else None
        fit(images[stage], work / f"{stage}.pt", start)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
