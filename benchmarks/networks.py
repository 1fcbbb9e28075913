"""Speed on other networks. They are trained on first use, from ImageNet encoders, and kept."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import measuring as m
import numpy as np
import scenes
import segmentation_models_pytorch as smp
import torch
from measuring import Row
from package import ROOT

from whymap.engine.training.unet import UNet
from whymap.models.torch_backend import export_onnx

FOLDER = ROOT / "build" / "networks"
STEPS, BATCH, CROP = 120, 4, 96
SHAPE = (1, 2, 512, 512)
COMMON = {"encoder_weights": True, "in_channels": 2, "classes": 2}
NETWORKS: dict[str, Callable[[], torch.nn.Module]] = {
    "U-Net, width 64": partial(UNet, 2, 2, 64),
    "ResNet-34 U-Net": partial(smp.Unet, "tu-resnet34.a1_in1k", **COMMON),
    "EfficientNet-B0 U-Net": partial(smp.Unet, "tu-efficientnet_b0.ra_in1k", **COMMON),
    "DeepLabV3+, ResNet-34": partial(smp.DeepLabV3Plus, "tu-resnet34.a1_in1k", **COMMON),
}


def _fit(network: torch.nn.Module, image: np.ndarray, water: np.ndarray) -> None:
    """Random weights make a chaotic network, which no user has."""
    rng, optimiser = np.random.default_rng(0), torch.optim.Adam(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, STEPS)
    for _ in range(STEPS):
        corners = rng.integers(len(water) - CROP, size=(BATCH, 2))
        crops = [np.s_[..., y : y + CROP, x : x + CROP] for y, x in corners]
        x, y = (torch.tensor(np.stack([whole[c] for c in crops])) for whole in (image, water))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(x), y.long()).backward()
        optimiser.step()
        schedule.step()


def _files(name: str, image: np.ndarray, water: np.ndarray) -> dict[str, Path]:
    files = {"ONNX": FOLDER / f"{name}.onnx", "Torch": FOLDER / f"{name}.pt2"}
    if not all(file.exists() for file in files.values()):
        torch.manual_seed(0)
        _fit(network := NETWORKS[name](), image, water)
        FOLDER.mkdir(parents=True, exist_ok=True)
        files["ONNX"].write_bytes(export_onnx(network.eval(), SHAPE).SerializeToString())
        torch.export.save(torch.export.export(network, (torch.zeros(SHAPE),)), files["Torch"])
    return files


def networks(work: Path) -> Iterator[Row]:
    """Other networks against mode full, with 169 regions in fast and every fourth in exact"""
    pixels = m.pixels_of(m.chips(m.NAMED)[0])
    image, water = (pixels + 15) / 5, pixels[1] < -22
    raster = scenes.save(work / "image.tif", image)
    for name in (name for name in NETWORKS if os.environ.get("NETWORK", "") in name):
        for form, model in _files(name, image, water).items():
            run = partial(m.command, work, "occlusion", raster, model=model, fill="minimum")
            few, more = (run(mode="full", stride=stride) for stride in (480, 240))
            each = (more.record["seconds"] - few.record["seconds"]) / (
                m.passes(more) - m.passes(few)
            )
            exact, fast = run(stride=80), run(mode="fast", stride=40)
            row: Row = {"network": name, "input": form}
            for mode, done in (("exact", exact), ("fast", fast)):
                full = more.record["seconds"] + (m.passes(done) - m.passes(more)) * each
                row[mode] = f"{full / done.record['seconds']:.1f}x ({done.record['mode']})"
            common = m.scores(fast).reshape(13, 13)[::2, ::2].ravel()
            yield {**row, **m.errors(common, m.scores(exact)), **m.peaks(exact, fast)}
