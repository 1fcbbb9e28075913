"""Which cells of each tensor depend on which input pixels."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce

import numpy as np

from .graph import SLIDING, Graph, Node

ELEMENTWISE = {
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Sigmoid", "HardSigmoid", "HardSwish", "Silu"),
    *("Tanh", "Softplus", "Mish", "Gelu", "Erf", "Exp", "Log", "Sqrt", "Abs", "Neg", "Clip"),
    *("Add", "Sub", "Mul", "Div", "Pow", "Min", "Max", "Identity", "Float"),
}
PER_CHANNEL = {"BatchNormalization", "QuantizeLinear", "DequantizeLinear"}
OUTWARDS = np.array([-1, -1, 1, 1])
FAR = 1 << 24
EVERYWHERE = np.array([-FAR, -FAR, FAR, FAR])


@dataclass(frozen=True)
class Footprint:
    """A sliding operator's extent, stride and leading pad, each as (rows, columns).

    Boxes are arrays that end in (top, left, bottom, right). They are not clipped to the tensor.
    """

    extent: tuple[int, ...] = (1, 1)
    stride: tuple[int, ...] = (1, 1)
    pad: tuple[int, ...] = (0, 0)
    transposed: bool = False

    def reach(self, boxes: np.ndarray) -> np.ndarray:
        """The output cells that these input cells affect."""
        if self == POINT:
            return boxes
        return self._spread(boxes) if self.transposed else self._collect(boxes)

    def source(self, boxes: np.ndarray) -> np.ndarray:
        """The input cells that these output cells read."""
        return self._collect(boxes) if self.transposed else self._spread(boxes)

    def _spread(self, boxes: np.ndarray) -> np.ndarray:
        start = boxes[..., :2] * self.stride - self.pad
        end = (boxes[..., 2:] - 1) * self.stride - self.pad + self.extent
        return np.concatenate([start, end], -1)

    def _collect(self, boxes: np.ndarray) -> np.ndarray:
        start = (boxes[..., :2] + self.pad - self.extent) // self.stride + 1
        end = (boxes[..., 2:] - 1 + self.pad) // self.stride + 1
        return np.concatenate([start, end], -1)


POINT = Footprint()


def hull(*boxes: np.ndarray) -> np.ndarray:
    if len(boxes) == 1:
        return boxes[0]
    return np.asarray(reduce(np.maximum, (box * OUTWARDS for box in boxes)) * OUTWARDS)


def overlap(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(np.minimum(one * OUTWARDS, other * OUTWARDS) * OUTWARDS)


def areas(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2:] - boxes[..., :2], 0).prod(-1)


def box_sums(values: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The sum of a map over each box, which may hang over its edge."""
    top, left, bottom, right = boxes.clip(0, values.shape * 2).T
    table = np.pad(values.cumsum(0, np.float64).cumsum(1), (1, 0))
    sums = table[bottom, right] - table[top, right] - table[bottom, left] + table[top, left]
    return np.asarray(sums)


def footprint_of(node: Node, graph: Graph, changed: list[str]) -> Footprint | None:
    """None unless the node maps a window of its changed inputs to a window of its output."""
    shape, attrs = graph.shapes.get(node.output, ()), node.attrs
    if len(shape) != 4 or shape[0] != 1:
        return None
    if node.op in ELEMENTWISE or (node.op == "Concat" and attrs["axis"] % 4 == 1):
        return POINT if all(graph.shapes[name][2:] == shape[2:] for name in changed) else None
    if changed != node.inputs[:1]:
        return None
    if node.op in PER_CHANNEL or (node.op in ("Softmax", "LogSoftmax") and attrs["axis"] == 1):
        return POINT
    if node.op.startswith("Reduce") and attrs.get("axes") in ([1], [-3]):
        return POINT
    if node.op in SLIDING or node.op == "ConvTranspose":
        sliding = tuple(attrs["extents"]), tuple(attrs["strides"]), tuple(attrs["pads"][:2])
        return Footprint(*sliding, transposed=node.op == "ConvTranspose")
    if node.op == "Resize":
        before = graph.shapes[node.inputs[0]]
        factors = shape[2] // before[2], shape[3] // before[3]
        if attrs["mode"] == "nearest":
            return Footprint(factors, factors, transposed=True)
        return Footprint((3 * factors[0], 3 * factors[1]), factors, factors, transposed=True)
    if node.op == "Pad":
        mirrored = 0 if attrs["mode"] == "constant" else 2 * max(0, *attrs["pads"])
        pad = tuple(size + mirrored for size in attrs["pads"][:2])
        return Footprint((2 * mirrored + 1,) * 2, pad=pad)
    if node.op == "Slice":
        rows, columns = attrs["index"][2:]
        return Footprint(stride=(rows.step, columns.step), pad=(-rows.start, -columns.start))
    return None


class Geometry:
    """Sorts the nodes that an edit can change into local ones and those run on whole tensors.

    With `linearise`, a non-local node that convolutions follow (squeeze-and-excitation, pyramid
    pooling) is instead held at its unperturbed value, and its effect taken from the gradient.
    """

    def __init__(self, graph: Graph, linearise: bool = False) -> None:
        self.graph = graph
        self.footprints: dict[Node, Footprint] = {}
        self.linearised: set[Node] = set()
        self.changed_inputs: dict[Node, list[str]] = {}
        self.scales = {graph.input: (Fraction(1), Fraction(1))}  # cells per input pixel
        changed = {graph.input}
        before_convolution = self._before_convolution() if linearise else set()
        for node in graph.nodes:
            inputs = [name for name in node.inputs if name in changed]
            if not inputs or node.op in ("Shape", "Size"):
                continue
            self.changed_inputs[node] = inputs
            scales = {self.scales.get(name) for name in inputs}
            scale = scales.pop() if len(scales) == 1 else None
            footprint = footprint_of(node, graph, inputs) if scale else None
            if scale and footprint:
                self.footprints[node] = footprint
                power = 1 if footprint.transposed else -1
                rows, columns = (Fraction(stride) ** power for stride in footprint.stride)
                self.scales[node.output] = scale[0] * rows, scale[1] * columns
            elif node.output in before_convolution:
                self.linearised.add(node)
                continue
            changed.add(node.output)
        # Moving an edit by this many pixels moves every window by whole cells.
        self.stride = math.lcm(*(s.denominator for pair in self.scales.values() for s in pair))

    def _before_convolution(self) -> set[str]:
        names: set[str] = set()
        for node in reversed(self.graph.nodes):
            # A 1x1 convolution to one channel is how YOLO heads take an expectation.
            real = node.op == "Conv" and self.graph.shapes[node.output][1] > 1
            if real or node.output in names:
                names.update(node.inputs)
        return names

    def cells(self, name: str, boxes: np.ndarray) -> np.ndarray:
        """Boxes of input pixels as boxes of a tensor's cells, rounded outwards."""
        up = [scale.numerator for scale in self.scales[name]]
        down = [scale.denominator for scale in self.scales[name]]
        return np.concatenate([boxes[..., :2] * up // down, -(-boxes[..., 2:] * up // down)], -1)

    def reach(self, boxes: np.ndarray) -> np.ndarray:
        """The output cells that boxes of input pixels affect. The output must be local."""
        reached = {self.graph.input: boxes}
        for node, footprint in self.footprints.items():
            inputs = [reached[name] for name in self.changed_inputs[node]]
            reached[node.output] = footprint.reach(hull(*inputs))
        return reached[self.graph.output]

    def sources(self, boxes: np.ndarray) -> dict[str, np.ndarray]:
        """For each tensor, the cells that boxes of the output depend on.

        For a head that picks its anchors, the boxes are the pixels in which these lie.
        """
        needed = {self.graph.output: boxes}
        for node, inputs in reversed(self.changed_inputs.items()):
            local = node in self.footprints and node.output in needed
            box = self.footprints[node].source(needed[node.output]) if local else EVERYWHERE
            box = self.cells(inputs[0], boxes) if node.op == "Pick" else box
            for name in inputs:
                needed[name] = hull(needed[name], box) if name in needed else box
        return needed

    def halo(self) -> int | None:
        """The margin that makes tiles seamless, or None if the model isn't fully convolutional."""
        graph = self.graph
        if len(self.footprints) < len(self.changed_inputs) or graph.output not in self.scales:
            return None
        whole = np.array([0, 0, *graph.shapes[graph.input][2:]])
        if tuple(self.cells(graph.output, whole)[2:]) != graph.shapes[graph.output][2:]:
            return None
        if any(self._depends_on_position(node) for node in self.footprints):
            return None
        period = self.cells(graph.output, np.array([0, 0, self.stride, self.stride]))
        read = self.sources(period)[graph.input]
        margin = max(-read[:2].min(), read[2:].max() - self.stride, 0)
        return int(-(-margin // self.stride) * self.stride)

    def receptive_field(self) -> int | None:
        """The side of the square of pixels that one output cell can depend on."""
        if self.graph.output not in self.scales:
            return None
        cells = np.arange(self.stride)[:, None] + [0, 0, 1, 1]
        read = self.sources(cells)[self.graph.input]
        return int((read[:, 2:] - read[:, :2]).max())

    def _depends_on_position(self, node: Node) -> bool:
        if node.op == "Resize":
            return bool(node.attrs["align_corners"])
        fixed = set(node.inputs) - set(self.changed_inputs[node])
        maps = (math.prod(self.graph.shapes.get(name, ())[-2:]) > 1 for name in fixed)
        return (node.op in ELEMENTWISE or node.op == "Concat") and any(maps)
