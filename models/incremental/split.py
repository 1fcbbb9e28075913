"""Windows for a network's first layers and ONNX Runtime for the rest, where edits spread far."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...window import Window
from ..edits import Advance, Edits, Score
from ..geometry import Geometry, areas, hull
from ..lazy_boxes import Anchors, LazyBoxes
from ..model import Model
from ..onnx_parts import open_part
from ..scores import DetectionScore
from .activations import Program
from .patches import Patch
from .runner import IncrementalRunner

LARGEST_WINDOW = 0.4  # of the tensor at which the network is split
LEAST_SAVING = 0.15  # of the arithmetic
LIKELY_SCORE = 0.03  # few edits bring a detection's score below this
BATCH = 8  # small, so that progress is steady and the lanes end together


def waist(geometry: Geometry, side: int, names: set[str]) -> str | None:
    """The last of `names` that an edit's whole effect passes through, while it is still local."""
    graph, best, done = geometry.graph, None, 0
    uses, reach = graph.uses(), {graph.input: np.array([0, 0, side, side])}
    total = sum(map(graph.multiplications, geometry.changed_inputs))
    for node, inputs in geometry.changed_inputs.items():
        if node not in geometry.footprints:
            break
        window = geometry.footprints[node].reach(hull(*(reach[name] for name in inputs)))
        if areas(window) > LARGEST_WINDOW * Window.of(graph.shapes[node.output]).area:
            break
        uses.subtract(inputs)
        reach = {name: box for name, box in reach.items() if uses[name]} | {node.output: window}
        done += graph.multiplications(node)
        if len(reach) == 1 and node.output in names - {graph.output}:
            best = node.output if done > LEAST_SAVING * total else None
    return best


class SplitModel:
    """An ONNX model cut in two at one tensor."""

    def __init__(self, model: Model, stored: onnx.ModelProto, program: Program, name: str) -> None:
        graph = replace(program.graph, output=name)
        graph.prune()
        self.start = Program(graph, "cpu", rewrite=False)
        self._model, self._name, self._rows = model, name, graph.shapes[graph.input][2]
        output = stored.graph.output[model.output_index].name
        self._rest = (
            LazyBoxes(stored, name, output)
            if model.lazy_boxes
            else open_part(stored, name, [output])
        )

    def finish(self, tensors: Tensor, score: Score | None = None) -> Tensor:
        """The network's outputs, but for any of a detector's rows that cannot change the score."""
        rest, feeds = self._rest, (tensor[None].contiguous().numpy() for tensor in tensors)
        if isinstance(rest, LazyBoxes):
            tables = [_deciding(rest.start(feed, self._rows), score).T for feed in feeds]
            return pad_sequence(tables, batch_first=True).transpose(1, 2)
        raw = np.concatenate([rest.run(None, {self._name: feed})[0] for feed in feeds])
        return torch.from_numpy(self._model.canonical(raw))


def _deciding(anchors: Anchors, score: Score | None) -> Tensor:
    """An anchor scores at most its confidence, so none below the lowest score can matter."""
    if not isinstance(score, DetectionScore):
        return torch.from_numpy(anchors.reaching(0))
    table = torch.from_numpy(anchors.reaching(LIKELY_SCORE))
    lowest = float(score.values(table[None]).min())
    return table if lowest >= LIKELY_SCORE else torch.from_numpy(anchors.reaching(lowest))


class SplitRunner:
    def __init__(self, split: SplitModel, pixels: np.ndarray, score: Score) -> None:
        finished = _Finished(split, score)
        self._start = IncrementalRunner(split.start, pixels, finished, BATCH)
        self.output = finished.output = split.finish(self._start.output)

    def drops(self, edits: Edits, advance: Advance) -> np.ndarray:
        return self._start.drops(edits, advance)


class _Finished:
    """The score, as seen from the tensor at which the network is split."""

    support: np.ndarray | None = None
    subjects: np.ndarray | None = None
    output: Tensor  # of the whole network, unperturbed

    def __init__(self, split: SplitModel, score: Score) -> None:
        self._split, self._score, self.count = split, score, score.count

    def total(self, output: Tensor) -> Tensor:
        raise TypeError("ONNX Runtime gives no gradients.")

    def drops(self, before: Tensor, after: Tensor | Patch, regions: Patch) -> Tensor:
        whole = after.added_to(before) if isinstance(after, Patch) else after
        return self._score.drops(self.output, self._split.finish(whole, self._score), regions)
