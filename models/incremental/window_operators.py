"""Local operators on changes: from what an edit adds to the inputs, what it adds to the output.

Working on changes rather than values means that a linear operator never reads the unperturbed
tensors, and that the unchanged surroundings of a window are plain zero padding.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...window import Window
from ..geometry import ELEMENTWISE, Footprint
from ..graph import Node
from . import winograd
from .activations import Activations, Program
from .lanes import SHARED
from .operators import convolve, convolve_transposed, interleaved, operator_for
from .patches import Anchors, Patch, Sheet, fill_outside, to_device, zeros

LINEAR = {"Conv", "ConvTranspose", "AveragePool", "Resize", "Pad", "Slice", "Concat", "Add"}
UNIT = {"strides": [1, 1], "dilations": [1, 1], "group": 1}
Patches = dict[str, Patch]


class WindowOperators:
    def __init__(self, program: Program, activations: Activations) -> None:
        self._program, self._activations = program, activations
        self._shapes = program.graph.shapes
        self._matrices: dict[tuple[Node, int], Tensor] = {}
        self._sheets: dict[Node, Sheet] = {}
        # Cells beyond a tensor's edge may hold anything until an operator mixes them with others.
        self._read_across_edges = {
            name
            for node in program.graph.nodes
            if node.op not in ELEMENTWISE and node.op not in ("Concat", "MaxPool")
            for name in node.inputs
        }

    def apply(
        self, node: Node, footprint: Footprint, inputs: Patches, anchors: Anchors, window: Window
    ) -> Patch:
        """The change of the node's output in `window`. `inputs` holds its changed inputs."""
        first = next(iter(inputs.values()))
        if node.op == "Conv":
            values = self._convolve(node.inputs[1], node.attrs, first, _source(footprint, window))
        elif node.op == "MaxPool":
            values = self._max_pool(node, footprint, first, anchors, window)
        elif node.op == "ConvTranspose" or node.attrs.get("mode") == "nearest":
            values = self._spread(node, footprint, first, window)
        elif node.op == "Slice" or (node.op == "Pad" and node.attrs["mode"] == "constant"):
            rows, columns = footprint.stride
            channels = node.attrs["index"][1] if node.op == "Slice" else slice(None)
            values = first.take(_source(footprint, window))[:, channels, ::rows, ::columns]
        elif node.op in ("AveragePool", "Resize", "Pad"):
            values = self._separable(node, first, anchors, window)
        elif node.op == "Concat":
            values = self._concatenate(node, inputs, window)
        elif node.op == "Add" and len({self._shapes[n] for n in (*inputs, node.output)}) == 1:
            values = _add([inputs[name] for name in node.inputs if name in inputs], window)
        elif node.op == "Relu":
            values = self._rectify(node, first, window)
        else:
            values = self._pointwise(node, inputs, anchors, window)
        if node.output in self._read_across_edges:
            fill_outside(values, anchors, window, self._shapes[node.output])
        return Patch(values, anchors, window)

    def _unperturbed(self, name: str, like: str, anchors: Anchors, window: Window) -> Tensor:
        return self._activations.sheet(name, self._shapes[like][2:]).cut(anchors, window)

    def _convolve(self, name: str, attrs: dict[str, Any], patch: Patch, read: Window) -> Tensor:
        """With the weight `name`, of the cells in `read` and no padding beyond them."""
        weight, held = self._program.constants[name], patch.window
        plain = self._program.device == "cpu" and all(attrs[key] == UNIT[key] for key in UNIT)
        shape = read.shape[0] + 1 - weight.shape[2], read.shape[1] + 1 - weight.shape[3]
        if plain and winograd.pays(weight.shape, len(patch.values), shape):
            return self._program.winograd(name)(patch, read)
        pads = [held.top - read.top, held.left - read.left]
        if min(pads) >= 0 and pads == [read.bottom - held.bottom, read.right - held.right]:
            values = patch.values
        else:
            values, pads = patch.over(read), [0, 0]
        return convolve({**attrs, "pads": pads * 2}, values, weight)

    def _spread(self, node: Node, footprint: Footprint, patch: Patch, window: Window) -> Tensor:
        if "phases" in node.attrs:
            return self._phases(node, patch, _source(footprint, window), window)
        read = _source(footprint, window).clip(patch.window)
        read = read if read.area else patch.window
        if node.op == "Resize":
            values = F.interpolate(patch.over(read), scale_factor=footprint.stride)
        else:
            attrs = {**node.attrs, "pads": [0] * 4, "output_padding": (0, 0)}
            weight = self._program.constants[node.inputs[1]]
            values = convolve_transposed(attrs, patch.over(read), weight)
        reached = Window(*footprint.reach(np.array(read)).tolist())
        return Patch(values, patch.anchors, reached).over(window)

    def _phases(self, node: Node, patch: Patch, read: Window, window: Window) -> Tensor:
        """A fused doubling: each 2x2 cells give the four pixels around their common corner."""
        useful = read.clip(patch.window.grow(1))
        read = useful if min(useful.shape) > 1 else read
        values = interleaved(self._convolve(node.inputs[1], UNIT, patch, read))
        reached = Window(*(2 * side for side in read)).grow(-1)
        return Patch(values, patch.anchors, reached).over(window)

    def _max_pool(
        self, node: Node, footprint: Footprint, patch: Patch, anchors: Anchors, window: Window
    ) -> Tensor:
        name, read = node.inputs[0], _source(footprint, window)
        covered = tuple(np.multiply(self._shapes[node.output][2:], footprint.stride))
        apart = footprint.extent == footprint.stride and not any(footprint.pad)
        if apart and covered == self._shapes[name][2:]:
            # Measured from each cell's maximum, a small change is not rounded away.
            def gaps() -> Tensor:
                tops = F.interpolate(self._activations[node.output], scale_factor=footprint.stride)
                return self._activations[name] - tops

            below_top = self._derived(node, gaps).cut(patch.anchors, read)
            return _maxima(node, patch.plus(below_top, read))
        values = patch.plus(self._unperturbed(name, name, patch.anchors, read), read)
        fill_outside(values, patch.anchors, read, self._shapes[name], -torch.inf)
        pooled = _maxima(node, values)
        return pooled.sub_(self._unperturbed(node.output, node.output, anchors, window))

    def _separable(self, node: Node, patch: Patch, anchors: Anchors, window: Window) -> Tensor:
        """A linear operator whose weights vary with position: one matrix per axis and sample."""
        blocks = []
        for axis in (0, 1):
            matrix = self._matrix(node, axis)
            rows = to_device(_cells(anchors, window, axis, matrix.shape[0]), matrix)
            columns = to_device(_cells(patch.anchors, patch.window, axis, matrix.shape[1]), matrix)
            blocks.append(matrix[rows[:, :, None], columns[:, None, :]])
        values = patch.values.permute(0, 2, 3, 1)
        rows_done = (blocks[0] @ values.flatten(2)).unflatten(2, values.shape[2:])
        return (blocks[1][:, None] @ rows_done).permute(0, 3, 1, 2)

    def _matrix(self, node: Node, axis: int) -> Tensor:
        """The operator along one axis, read off its response to each single row or column."""
        if (node, axis) not in self._matrices:
            attrs, other = dict(node.attrs), 1 - axis
            neutral = {"size": 1, "kernel_shape": 1, "extents": 1, "strides": 1, "pads": 0}
            for key in neutral.keys() & attrs.keys():
                attrs[key] = [
                    neutral[key] if i % 2 == other else v for i, v in enumerate(attrs[key])
                ]
            size = self._shapes[node.inputs[0]][2 + axis]
            impulses = torch.eye(size, device=self._program.device)[None].unsqueeze(2 + other)
            along = operator_for(Node(node.op, [], "", attrs), self._program.graph)
            self._matrices[node, axis] = along(impulses)[0].flatten(1).T
        return self._matrices[node, axis]

    def _concatenate(self, node: Node, inputs: Patches, window: Window) -> Tensor:
        like = next(iter(inputs.values())).values
        parts = [
            inputs[n].over(window) if n in inputs else zeros(like, self._shapes[n][1], window)
            for n in node.inputs
        ]
        return torch.cat([part.permute(0, 2, 3, 1) for part in parts], 3).permute(0, 3, 1, 2)

    def _pointwise(self, node: Node, inputs: Patches, anchors: Anchors, window: Window) -> Tensor:
        operands = []
        for name in node.inputs:
            if name in inputs:
                unperturbed = self._unperturbed(name, node.output, anchors, window)
                operands.append(inputs[name].plus(unperturbed, window))
            elif node.op in ELEMENTWISE and np.prod(self._activations[name].shape[-2:]) > 1:
                operands.append(self._unperturbed(name, node.output, anchors, window))
            else:
                operands.append(self._activations[name])
        values = self._program.operators[node](*operands)
        return values.sub_(self._unperturbed(node.output, node.output, anchors, window))

    def _rectify(self, node: Node, patch: Patch, window: Window) -> Tensor:
        """relu(x + d) - relu(x), in a form that never rounds a small d away."""
        floor = self._derived(node, lambda: -self._activations[node.inputs[0]])
        cut = floor.cut(patch.anchors, window)
        values = torch.maximum(patch.over(window), cut)
        return values.sub_(cut.relu() if floor.holds(cut) else cut.relu_())

    def _derived(self, node: Node, make: Callable[[], Tensor]) -> Sheet:
        with SHARED:
            if node not in self._sheets:
                self._sheets[node] = Sheet(make())
        return self._sheets[node]


@lru_cache(4096)
def _source(footprint: Footprint, window: Window) -> Window:
    return Window(*footprint.source(np.array(window)).tolist())


def _maxima(node: Node, values: Tensor) -> Tensor:
    """Axis by axis, which is several times as fast as PyTorch's pooling with its indices."""
    settings = zip(*(node.attrs[key] for key in ("extents", "strides", "dilations")), strict=True)
    for axis, (extent, stride, dilation) in enumerate(settings, 2):
        values = reduce(torch.maximum, values.unfold(axis, extent, stride).unbind(4)[::dilation])
    return values


def _cells(anchors: Anchors, window: Window, axis: int, size: int) -> np.ndarray:
    cells = anchors.cells[:, axis, None] + np.arange(window[axis], window[axis + 2])
    return np.asarray(cells.clip(0, size - 1))


def _add(patches: list[Patch], window: Window) -> Tensor:
    largest, *others = sorted(patches, key=lambda patch: (-patch.window.area, patch.shared))
    total = largest.take(window)
    for patch in others:
        common = patch.window.clip(window)
        if common.area:
            total[common.index_in(window)].add_(patch.over(common))
    return total
