"""Runs a YOLOv8, v9 or v11 head for its confidences first, and for boxes only where they count.

Boxes are a fifth of a small detector's time, and all but a few belong to anchors that see nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from scipy import ndimage
from scipy.special import expit, softmax

from .onnx_parts import nodes_between, open_part

BINS = 16  # each of a box's four sides is a distribution over this many distances
BRANCH_OPERATORS = {"Conv", "Sigmoid", "Mul", "Relu", "LeakyRelu", "HardSwish", "Constant"}


class Level(NamedTuple):
    """The tensors of one stride, and how many cells around an anchor its box depends on."""

    features: str
    classes: str
    boxes: str
    halo: int


class LazyBoxes:
    """Runs from the tensor `source` on. Raises an error for another kind of head."""

    def __init__(self, stored: onnx.ModelProto, source: str, output: str) -> None:
        self._levels, self._source = list(_levels(stored, output)), source
        names = [name for level in self._levels for name in (level.features, level.classes)]
        self._trunk = open_part(stored, source, names)
        self._branches = [open_part(stored, lv.features, [lv.boxes]) for lv in self._levels]

    def start(self, tensor: np.ndarray, tile_rows: int) -> Anchors:
        """`tensor` is `source` for one tile, with a batch axis."""
        maps = self._trunk.run(None, {self._source: tensor})
        return Anchors(
            [
                _Grid(level, branch, features, expit(logits[0]), tile_rows / logits.shape[2])
                for level, branch, features, logits in zip(
                    self._levels, self._branches, maps[::2], maps[1::2], strict=True
                )
            ]
        )


class _Grid(NamedTuple):
    level: Level
    branch: onnxruntime.InferenceSession
    features: np.ndarray
    confidences: np.ndarray
    stride: float

    def columns(self, wanted: np.ndarray) -> np.ndarray:
        wanted = wanted.reshape(self.confidences.shape[1:])
        logits = np.empty((4 * BINS, *wanted.shape), np.float32)
        islands = ndimage.label(ndimage.maximum_filter(wanted, 2 * self.level.halo + 1))[0]
        for label, (rows, columns) in enumerate(ndimage.find_objects(islands), 1):
            crop = np.ascontiguousarray(self.features[..., rows, columns])
            found = self.branch.run(None, {self.level.features: crop})[0][0]
            np.copyto(logits[:, rows, columns], found, where=islands[rows, columns] == label)
        shares = softmax(logits[:, wanted].reshape(4, BINS, int(wanted.sum())), 1)
        before, after = np.split(np.arange(BINS) @ shares, 2)
        centres = np.argwhere(wanted).T[::-1] + 0.5 + (after - before) / 2
        boxes = np.vstack([centres, before + after]) * self.stride
        return np.vstack([boxes, self.confidences[:, wanted]], dtype=np.float32)


class Anchors:
    """One tile's anchors, in the order of the model's own output."""

    def __init__(self, grids: list[_Grid]) -> None:
        self._grids = grids
        best = [grid.confidences.max(0).ravel() for grid in grids]
        self.confidence, self._ends = np.concatenate(best), np.cumsum(list(map(len, best)))

    def table(self, wanted: np.ndarray) -> np.ndarray:
        """[4 + classes, wanted anchors]: these columns of the model's output."""
        parts = zip(self._grids, np.split(wanted, self._ends[:-1]), strict=True)
        return np.hstack([grid.columns(part) for grid, part in parts])

    def reaching(self, confidence: float) -> np.ndarray:
        """The table of the anchors that are this confident, or else of the most confident."""
        return self.table(~(self.confidence < min(confidence, self.confidence.max())))  # NaN too


def _check_confidences(made_by: dict[str, onnx.NodeProto], output: str) -> None:
    """They must be plain sigmoids of the logits, which a probe that shows no object cannot tell."""
    joined = made_by[output]
    if joined.op_type == "Mul":  # as in the bundled detector, which rescales its boxes
        factors = onnx.numpy_helper.to_array(made_by[joined.input[1]].attribute[0].t).ravel()
        joined = made_by[joined.input[0]] if set(factors[4:]) == {1} else joined
    sigmoid = made_by[joined.input[-1]]
    plain, waiting = (joined.op_type, sigmoid.op_type) == ("Concat", "Sigmoid"), [*sigmoid.input]
    while plain and waiting:
        if (node := made_by[waiting.pop()]).op_type != "Conv":
            plain = node.op_type in ("Concat", "Reshape", "Slice", "Split")
            waiting += node.input if node.op_type == "Concat" else node.input[:1]
    if not plain:
        raise ValueError("The confidences are not plain sigmoids.")


def _levels(stored: onnx.ModelProto, output: str) -> Iterator[Level]:
    """Each level forks from its features into a branch for boxes and one for classes."""
    shapes = {tensor.name: tuple(tensor.dims) for tensor in stored.graph.initializer}
    made_by = {name: node for node in stored.graph.node for name in node.output}
    last, waiting, seen = {}, [output], set()
    while waiting:
        node = made_by.get(name := waiting.pop())
        if node and name not in seen and node.op_type != "Shape":
            seen.add(name)
            if node.op_type == "Conv" and shapes.get(node.input[1]) != (1, BINS, 1, 1):
                last[name] = shapes.get(node.input[1], (0,))[0]
            else:
                waiting += node.input
    boxes = [name for name in made_by if last.get(name) == 4 * BINS]
    classes = [name for name in made_by if name in last and name not in boxes]
    if not boxes:
        raise ValueError("The head has no branch for boxes.")
    _check_confidences(made_by, output)
    shared = {name for node in nodes_between(stored, (), classes) for name in node.output}
    for box, scores in zip(boxes, classes, strict=True):
        branch = nodes_between(stored, shared, [box])
        convolutions = [node for node in branch if node.op_type == "Conv"]
        if not BRANCH_OPERATORS.issuperset(node.op_type for node in branch):
            raise ValueError("A branch for boxes is not local.")
        pads = (max(a.ints) for node in convolutions for a in node.attribute if a.name == "pads")
        yield Level(convolutions[0].input[0], scores, box, sum(pads))
