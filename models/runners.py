"""Chooses how a tile's edits are run: whole passes, exact windows, or capped windows."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from ..errors import first_line
from .backends import OnnxBackend
from .edits import Advance, Edits, Runner, Score
from .full_runner import FullRunner
from .graph import Graph
from .incremental.activations import Program
from .incremental.fast import FastRunner, worth_trying
from .incremental.heads import with_picked_anchors
from .incremental.runner import IncrementalRunner
from .incremental.split import SplitModel, SplitRunner, waist
from .model import Model
from .torch_backend import torch_device

# Whole passes run on better tuned kernels, so windows must save this much arithmetic to win.
WORTHWHILE_SHARE = 0.6
FEWEST_TO_SPLIT = 16  # edits, below which cutting the model costs more than it saves
NO_GRADIENTS = "The model has no gradients, so it runs exact instead of fast."
QUANTISED = ("Quantize", "QLinear", "Integer")


def why_not_incremental(model: Model, graph: Graph | None) -> str | None:
    if graph is None:
        return f"its graph cannot be read ({model.graph_problem})"
    quantised = any(sign in node.op for node in graph.nodes for sign in QUANTISED)
    return "it is quantised" if quantised or model.backend.input_type.kind != "f" else None


def _same(found: torch.Tensor, expected: torch.Tensor) -> bool:
    """Loosely, as a float16 model runs here in float32."""
    error = found.cpu().flatten() - expected.flatten()
    return bool(error.norm() <= 1e-2 * expected.norm())


class Runners:
    """Runs the tiles of one job, which all have the same size."""

    def __init__(self, model: Model, mode: str, tile_size: tuple[int, int]) -> None:
        self._model, self._mode, self._size = model, mode, tile_size
        self._problem: str | None = None
        self._verified = False
        self._splits: dict[str, SplitModel] = {}

    def drops(
        self, pixels: np.ndarray, score: Score, edits: Edits, advance: Advance
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """[N, K] drops of the score for N edits of one tile, and a record of the path taken."""
        full = FullRunner(self._model, pixels, score)
        log: list[str] = []
        record = {
            "mode": "full",
            "device": self._model.backend.device,
            "passes": len(edits),
            "log": log,
        }
        if not len(edits):
            return np.zeros((0, score.count)), record
        precise: Runner = full
        fast = capped = None
        if self._mode != "full" and self._program and not self._problem:
            windowed = IncrementalRunner(self._program, pixels, score)
            cost = windowed.share_of_full(edits)
            fast_cost = min(cost, WORTHWHILE_SHARE)
            if self._mode == "fast" and not windowed.has_gradients:
                log.append(NO_GRADIENTS)
            elif self._mode == "fast" and not worth_trying(windowed, fast_cost, edits):
                log.append("Fast mode would be no faster, so exact results are used.")
            elif self._mode == "fast":
                capped = self._capped(windowed, full, pixels, log)
            if cost < WORTHWHILE_SHARE and self._agrees(windowed, full):
                precise = windowed
                record |= {"mode": "exact", "device": windowed.device}
            if capped:
                fast = FastRunner(capped, precise, fast_cost, edits, advance).run()
                if fast.all_exact:
                    log.append("No margin was accurate enough, so the results are exact.")
                else:
                    record |= {"mode": "fast", "device": capped.device}
                    record |= {"fast_margin": fast.margin, "fast_error": fast.error}
            if not fast and precise is full and (split := self._split(full, pixels, score, edits)):
                precise, record["mode"] = split, "exact"
                log.append("An edit spreads far in this network: only its first layers are spared.")
        if self._problem:
            log.append(f"The model runs in whole passes, because {self._problem}.")
        elif self._mode != "full" and record["mode"] == "full":
            log.append("An edit reaches most of this network, so whole passes are the faster way.")
        log.append(f"Ran in mode {record['mode']} on device {record['device']}.")
        return fast.drops if fast else precise.drops(edits, advance), record

    @functools.cached_property
    def _program(self) -> Program | None:
        graph = self._model.graph(self._size)
        self._problem = why_not_incremental(self._model, graph)
        device = torch_device(self._model.requested_device)
        with self._guarded():
            return Program(graph, device) if graph and not self._problem else None
        return None

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as failure:  # any operator may be unusual, and whole passes still work
            self._problem = f"its graph does not run in PyTorch ({first_line(failure)})"

    def _agrees(self, runner: IncrementalRunner, full: FullRunner) -> bool:
        """Whether PyTorch gives the model's own result, which the first tile shows."""
        if not self._verified and not self._problem:
            with self._guarded():
                self._verified = _same(runner.output, full.output)
                self._problem = None if self._verified else "PyTorch gives another result for it"
        return not self._problem

    def _split(
        self, full: FullRunner, pixels: np.ndarray, score: Score, edits: Edits
    ) -> SplitRunner | None:
        backend, program = self._model.backend, self._program
        if (
            not isinstance(backend, OnnxBackend)
            or backend.lanes < 2
            or len(edits) < FEWEST_TO_SPLIT
        ):
            return None
        if program is None or program.device != "cpu" or self._problem:
            return None
        stored, sides = backend.as_onnx(()), edits.boxes[:, 2:] - edits.boxes[:, :2]
        names = {name for node in stored.graph.node for name in node.output}
        if name := waist(program.exact, int(np.median(sides)), names):
            with contextlib.suppress(Exception):  # such as a float16 tensor: whole passes work
                if name not in self._splits:
                    self._splits = {name: SplitModel(self._model, stored, program, name)}
                runner = SplitRunner(self._splits[name], pixels, score)
                return runner if _same(runner.output, full.output) else None
        return None

    def _capped(
        self, windowed: IncrementalRunner, full: FullRunner, pixels: np.ndarray, log: list[str]
    ) -> IncrementalRunner | None:
        """The runner for fast mode, with its gradients, whose forward pass gives the output too."""
        if picked := self._for_detections(full, pixels, windowed.score):
            return picked
        with contextlib.suppress(Exception):  # an operator without one, or too little memory
            if windowed.gradients is not None:
                return windowed if self._agrees(windowed, full) else None
        log.append(NO_GRADIENTS)
        return None

    def _for_detections(
        self, full: FullRunner, pixels: np.ndarray, score: Score
    ) -> IncrementalRunner | None:
        """A runner that decodes only the anchors on the detections, if the head allows that."""
        if score.subjects is None or self._program is None:
            return None
        confidence = self._model.decoder.likeliest(full.output[0].numpy())[0]
        if not (found := with_picked_anchors(self._program.capped, score.subjects, confidence)):
            return None
        runner = IncrementalRunner(
            Program(found[0], self._program.device, rewrite=False), pixels, score
        )
        with contextlib.suppress(RuntimeError):  # a head that mixes its anchors
            if runner.gradients is not None:
                same = torch.allclose(
                    runner.output.cpu(), full.output[..., found[1]].cpu(), 1e-2, 1e-2
                )
                return runner if same else None
        return None


@functools.lru_cache(1)
def runners_for(model: Model, mode: str, tile_size: tuple[int, int]) -> Runners:
    """Shared by a comparison's settings, and by the jobs of a warm engine."""
    return Runners(model, mode, tile_size)
