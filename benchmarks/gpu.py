"""Checks `exact` and `fast` against `full` on a GPU, and times them beside Captum on the same card.

python benchmarks/gpu.py [cuda|cpu]

It needs neither rasterio nor any data: only PyTorch, ONNX, ONNX Runtime, SciPy and Captum.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from captum.attr import Occlusion
from scipy import ndimage

from whymap.engine.feedback import Feedback
from whymap.engine.methods import fills
from whymap.engine.methods.effects import Experiment
from whymap.engine.methods.regions import Squares
from whymap.engine.methods.scene import ArrayScene
from whymap.engine.methods.targets import AreaTarget
from whymap.engine.methods.tasks import Tasks
from whymap.engine.methods.tiling import TiledModel
from whymap.engine.training.unet import UNet
from whymap.models.loading import load_model

LIMITS = {"full": 0, "exact": 1e-3, "fast": 2e-2}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    work()  # the first run chooses kernels
    began = time.perf_counter()
    return work(), time.perf_counter() - began


def main(device: str) -> bool:
    side, stride = (512, 16) if device == "cuda" else (256, 24)
    rng = np.random.default_rng(0)
    area = ndimage.gaussian_filter(rng.standard_normal((side, side)), 16) > 0
    pixels = (rng.standard_normal((2, side, side)) / 2 - area).astype(np.float32)
    torch.manual_seed(0)
    network = UNet(2, 2, 16 if device == "cuda" else 4).eval()
    model, scene = load_model(network, device), ArrayScene(pixels)
    target = AreaTarget(TiledModel(model, scene), 1, lambda w: area[w.slices], int(area.sum()))
    squares, fill = Squares(scene.window, 32, stride), fills.Occlusion(np.full(2, 3.0), 1, 0)
    network, image = network.to(device), torch.tensor(pixels, device=device)[None]
    method = Occlusion(lambda x: network(x).softmax(1)[:, 1].mean((1, 2)))

    def captum(batch: int) -> float:
        shapes = {"sliding_window_shapes": (2, 32, 32), "strides": (2, stride, stride)}
        return timed(lambda: method.attribute(image, perturbations_per_eval=batch, **shapes).cpu())[
            1
        ]

    def explain(mode: str) -> tuple[Any, float]:
        return timed(lambda: Experiment(target, squares, fill, mode).run(Tasks(), Feedback()))

    peer, results, passed = (
        min(map(captum, (4, 32))),
        {mode: explain(mode) for mode in LIMITS},
        True,
    )
    truth = results["full"][0].relevance()
    for mode, (effects, seconds) in results.items():
        error = np.linalg.norm(effects.relevance() - truth) / np.linalg.norm(truth)
        passed &= bool(error <= LIMITS[mode]) and effects.record["device"] == device
        print(
            f"{mode} (ran {effects.record['mode']}): {peer / seconds:.1f}x Captum, error "
            f"{error:.1e}"
        )
    return passed


if __name__ == "__main__":
    sys.exit(0 if main(sys.argv[1] if sys.argv[1:] else "cuda") else 1)
