"""Chooses how a tile's edits are run: whole passes, exact windows, or capped windows."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np
import torch

from ..errors import first_line
from .edits import Advance, EditAt, Score
from .full_runner import FullRunner
from .graph import Graph
from .incremental.activations import Program
from .incremental.fast import fast_drops
from .incremental.heads import with_picked_anchors
from .incremental.runner import IncrementalRunner
from .model import Model
from .torch_backend import torch_device

# Whole passes run on better tuned kernels, so windows must save this much arithmetic to win.
WORTHWHILE_SHARE = 0.6
QUANTISED = ("Quantize", "QLinear", "Integer")


def why_not_incremental(model: Model, graph: Graph | None) -> str | None:
    if graph is None:
        return f"its graph cannot be read ({model.graph_problem})"
    quantised = any(sign in node.op for node in graph.nodes for sign in QUANTISED)
    return "it is quantised" if quantised or model.backend.input_type.kind != "f" else None


class Runners:
    """Runs the tiles of one job, which all have the same size."""

    def __init__(self, model: Model, mode: str) -> None:
        self._model, self._mode = model, mode
        self._program: Program | None = None
        self._problem: str | None = None

    def drops(
        self, pixels: np.ndarray, score: Score, boxes: np.ndarray, edit_at: EditAt, advance: Advance
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """[N, K] drops of the score for N edits of one tile, and a record of the path taken."""
        full = FullRunner(self._model, pixels, score)
        log: list[str] = []
        record = {
            "mode": "full",
            "device": self._model.backend.device,
            "passes": len(boxes),
            "log": log,
        }
        if not len(boxes):
            return np.zeros((0, score.count)), record
        windowed = None if self._mode == "full" else self._incremental(full, pixels, score)
        precise: FullRunner | IncrementalRunner = full
        exact_cost = windowed.share_of_full(boxes) if windowed else 1
        if windowed and exact_cost < WORTHWHILE_SHARE:
            precise = windowed
            record |= {"mode": "exact", "device": windowed.device}
        drops = None
        if windowed and self._mode == "fast":
            capped = self._for_detections(full, pixels, score) or windowed
            cost = exact_cost if precise is windowed else WORTHWHILE_SHARE
            if not windowed.has_gradients:
                log.append("The model has no gradients, so it runs exact instead of fast.")
            elif fast := fast_drops(capped, precise, cost, boxes, edit_at, advance):
                drops, margin, error = fast
                record |= {"mode": "fast", "device": windowed.device}
                record |= {"fast_margin": margin, "fast_error": error}
            else:
                log.append(
                    "Fast mode would be too inaccurate or no faster, so exact results are used."
                )
        if self._problem:
            log.append(f"The model runs in whole passes, because {self._problem}.")
        elif windowed and record["mode"] == "full":
            log.append("An edit reaches most of this network, so whole passes are the faster way.")
        log.append(f"Ran in mode {record['mode']} on device {record['device']}.")
        return precise.drops(boxes, edit_at, advance) if drops is None else drops, record

    def _for_detections(
        self, full: FullRunner, pixels: np.ndarray, score: Score
    ) -> IncrementalRunner | None:
        """A runner that decodes only the anchors on the detections, if the head allows that."""
        if score.subjects is None or self._program is None:
            return None
        if not (found := with_picked_anchors(self._program.graph, score.subjects)):
            return None
        runner = IncrementalRunner(Program(found[0], self._program.device), pixels, score)
        with contextlib.suppress(RuntimeError):  # a head that mixes its anchors
            _ = runner.has_gradients and runner.gradients
            if torch.allclose(runner.output.cpu(), full.output[..., found[1]], 1e-2, 1e-2):
                return runner
        return None

    def _incremental(
        self, full: FullRunner, pixels: np.ndarray, score: Score
    ) -> IncrementalRunner | None:
        if self._program:
            return IncrementalRunner(self._program, pixels, score)
        graph = self._model.graph(pixels.shape[1:])
        self._problem = self._problem or why_not_incremental(self._model, graph)
        if self._problem or graph is None:
            return None
        device = torch_device(self._model.requested_device)
        try:
            program = Program(graph, device)
            runner = IncrementalRunner(program, pixels, score)
            if self._mode == "fast" and runner.has_gradients and score.subjects is None:
                _ = runner.gradients  # their forward pass gives the output too
            expected = full.output.flatten()
            error = (runner.output.cpu().flatten() - expected).norm()
        except Exception as failure:  # any operator may be unusual, and whole passes still work
            self._problem = f"its graph does not run in PyTorch ({first_line(failure)})"
            return None
        if not error <= 1e-2 * expected.norm():  # float16 models run here in float32
            self._problem = "its graph gives another result in PyTorch"
            return None
        self._program = program
        return runner


@functools.lru_cache(1)
def runners_for(model: Model, mode: str, tile_size: tuple[int, int]) -> Runners:
    """Shared by a comparison's settings, and by the jobs of a warm engine."""
    return Runners(model, mode)
