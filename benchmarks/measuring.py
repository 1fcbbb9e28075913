"""The peers' cost of one pass, errors between maps, and the tables that the benchmarks print."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pyogrio
import rasterio
import torch
from scenes import DATA
from scipy.stats import spearmanr

import whymap

UNET16, YOLO = DATA / "models" / "unet16.onnx", DATA / "models" / "seals_yolov9t.onnx"
NAMED = ("India_900498", "Spain_7370579", "USA_905409")
PEER_PASSES = 16
PER_MEGABYTE = 1 << 20 if sys.platform == "darwin" else 1 << 10
# A child's peak starts at its parent's, so a small process stands between.
REPORT_PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
Row = dict[str, Any]


def chips(names: Iterable[str] = ("",)) -> list[Path]:
    found = sorted(DATA.glob("sen1floods11/[Su]*/*.tif"))
    return [path for name in names for path in found if path.name.startswith(name)]


def name_of(chip: Path) -> str:
    return "_".join(chip.stem.split("_")[:2])


def pixels_of(chip: Path) -> np.ndarray:
    with warnings.catch_warnings(action="ignore"), rasterio.open(chip) as dataset:
        return np.nan_to_num(dataset.read(), nan=-15).astype(np.float32)


def seconds(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def onnx_pass(model: Path, pixels: np.ndarray) -> float:
    """The median seconds of a pass in a plain ONNX Runtime loop, not counting any scoring."""
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: pixels[None]}
    return float(np.median([seconds(lambda: session.run(None, feed)) for _ in range(PEER_PASSES)]))


def captum_pass(forward: Callable[..., Any], pixels: np.ndarray, device: str = "cpu") -> float:
    """Seconds a pass at Captum's best batch size. Every pass costs the same, so a few are timed."""
    from captum.attr import Occlusion

    image = torch.tensor(pixels, device=device)[None]
    across, batches = (3, (1, 3)) if device == "cpu" else (16, (4, 16, 64))
    window = (len(pixels), *(-(-side // across) for side in pixels.shape[1:]))
    method = Occlusion(lambda x: forward(x).softmax(1)[:, 1].mean((1, 2)))

    def attribute(batch: int) -> float:
        return seconds(
            lambda: method.attribute(image, window, window, 0, perturbations_per_eval=batch).cpu()
        )

    with torch.no_grad():
        attribute(1)
        return min(map(attribute, batches)) / (across**2 + 1)


def as_torch(model: Path, size: tuple[int, int], device: str = "cpu") -> Callable[..., Any]:
    """The ONNX file's own layers in PyTorch, for Captum."""
    from whymap.models.incremental.operators import operator_for
    from whymap.models.loading import load_model

    graph = load_model(model, "cpu").graph(size)
    weights = {name: torch.tensor(value, device=device) for name, value in graph.constants.items()}

    def forward(image: torch.Tensor) -> torch.Tensor:
        values, uses = {**weights, graph.input: image}, graph.uses()
        for node in graph.nodes:
            values[node.output] = operator_for(node, graph)(*(values[n] for n in node.inputs if n))
            uses.subtract(node.inputs)
            values = {name: value for name, value in values.items() if uses[name] > 0}
        return values[graph.output]

    return forward


def scores(result: whymap.Result, count: int | None = None) -> np.ndarray:
    """With the `count` of all regions, those on nodata are there as NaN."""
    ids, found = pyogrio.raw.read(result.files["regions"], columns=["region", "relevance"])[3]
    every = np.full(count or ids.max() + 1, np.nan)
    every[ids] = found
    return every


def errors(found: np.ndarray, truth: np.ndarray) -> Row:
    found, truth = found[~np.isnan(truth)], truth[~np.isnan(truth)]
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth)
    return {"L2 error": f"{error:.2%}", "rank corr.": f"{spearmanr(found, truth)[0]:.4f}"}


def passes(result: whymap.Result) -> int:
    return sum(result.record["passes"].values())


def speed_up(result: whymap.Result, pass_seconds: float) -> str:
    return f"{passes(result) * pass_seconds / result.record['seconds']:.1f}x"


@dataclass
class Command(whymap.Result):
    wall_seconds: float
    megabytes: int  # at its peak


def command(work: Path, name: str, raster: Path, **options: Any) -> Command:
    """A job in a process of its own, which starts cold as a user's does."""
    out, main = Path(tempfile.mkdtemp(dir=work)), whymap.__path__[0] + "/__main__.py"
    flags = [str(word) for key, value in options.items() for word in (f"--{key}", value)]
    words = [sys.executable, main, name, str(raster), *flags, "--out", str(out)]
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", REPORT_PEAK, *words], capture_output=True, text=True
    )
    wall = time.perf_counter() - began
    if done.returncode:
        raise RuntimeError(done.stderr)
    record, files = json.loads((out / "run.json").read_text()), {"regions": out / "regions.gpkg"}
    return Command(record, files, wall, int(done.stdout.split()[-1]) // PER_MEGABYTE)


def peaks(*commands: Command) -> Row:
    return {"peak MB": ", ".join(str(command.megabytes) for command in commands)}


def print_table(title: str, rows: Iterable[Row]) -> None:
    print(f"\n## {title}\n", flush=True)
    for number, row in enumerate(rows):
        if not number:
            print("|", " | ".join(row), "|\n|" + "---|" * len(row))
        cells = (
            f"{value:.3g}" if isinstance(value, float) else str(value) for value in row.values()
        )
        print("|", " | ".join(cells), "|", flush=True)
