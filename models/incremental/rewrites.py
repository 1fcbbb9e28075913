"""Rewrites that keep a graph's result and make its windows cheaper."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ..geometry import Geometry
from ..graph import Graph, Node

PLAIN_3X3 = {"kernel_shape": 3, "strides": 1, "dilations": 1, "pads": 1, "group": 1}
PLAIN_DOUBLING = {"extents": 2, "strides": 2, "pads": 0, "group": 1, "output_padding": 0}


def rewritten(graph: Graph) -> Graph:
    graph = replace(graph, constants=dict(graph.constants), shapes=dict(graph.shapes))
    made_by, uses = graph.producers(), graph.uses()
    local = Geometry(graph, linearise=True).footprints
    nodes = []
    for node in graph.nodes:
        source = made_by.get(node.inputs[0]) if node.inputs else None
        joined = source in local and source is not None and source.op == "Concat"
        if joined and source and node.op == "Conv" and _worth_splitting(node, uses[source.output]):
            nodes += _convolve_parts(node, source, graph)
        else:
            nodes.append(_as_silu(node, made_by))
    graph.nodes = nodes
    graph.prune()
    made_by, uses = graph.producers(), graph.uses()
    graph.nodes = [new for node in graph.nodes for new in _fused(node, made_by, uses, graph)]
    graph.prune()
    return graph


def _fused(node: Node, made_by: dict[str, Node], uses: Counter[str], graph: Graph) -> list[Node]:
    """A doubling and the 3x3 convolution after it, as one cheaper 4x4 transposed convolution."""
    doubling = made_by.get(node.inputs[0]) if node.op == "Conv" else None
    if doubling is None or uses[doubling.output] > 1 or not _has(node, PLAIN_3X3):
        return [node]
    before, after = (graph.shapes.get(name, ()) for name in (doubling.inputs[0], node.inputs[0]))
    if after[2:] != tuple(2 * size for size in before[2:]):
        return [node]
    weight = graph.constants[node.inputs[1]].astype(np.float64)
    flipped = weight[:, :, ::-1, ::-1].transpose(1, 0, 2, 3)
    kernel, name = np.zeros((before[1], len(weight), 4, 4)), f"{node.output}:fused"
    is_transposed = doubling.op == "ConvTranspose" and _has(doubling, PLAIN_DOUBLING)
    if not is_transposed and not (doubling.op == "Resize" and doubling.attrs["mode"] == "nearest"):
        return [node]
    if not all(name in graph.constants for name in doubling.inputs[1:]):
        return [node]
    for row, column in np.ndindex(2, 2):
        kernel[..., row : row + 3, column : column + 3] += (
            np.tensordot(graph.constants[doubling.inputs[1]][..., row, column], flipped, 1)
            if is_transposed
            else flipped
        )
    # One plain convolution gives all four pixels of each 2x2 cell, and runs on faster kernels.
    phases = kernel.reshape(*kernel.shape[:2], 2, 2, 2, 2)[:, :, ::-1, :, ::-1]
    constants = {f"{name}:weight": phases.transpose(3, 5, 1, 0, 2, 4).reshape(-1, before[1], 2, 2)}
    attrs = {**node.attrs, "strides": [2, 2], "extents": [4, 4], "phases": True}
    nodes = [Node("ConvTranspose", [doubling.inputs[0], *constants, *node.inputs[2:]], name, attrs)]
    if len(doubling.inputs) > 2:
        constants[f"{name}:bias"] = _convolved_bias(
            graph.constants[doubling.inputs[2]], weight, after
        )
        nodes.append(Node("Add", [name, f"{name}:bias"], ""))
    nodes[-1].output, graph.shapes[name] = node.output, graph.shapes[node.output]
    for key, value in constants.items():
        graph.constants[key], graph.shapes[key] = value.astype(np.float32), value.shape
    return nodes


def _has(node: Node, settings: dict[str, Any]) -> bool:
    return all(np.all(np.equal(node.attrs.get(key, 0), value)) for key, value in settings.items())


def _convolved_bias(bias: np.ndarray, weight: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A map, because the zero padding takes some of the bias away at the edges."""
    taps = np.tensordot(bias, weight, (0, 1))
    inside = np.array([[0, 1, 1], [1, 1, 1], [1, 1, 0]])
    kinds = (inside @ taps @ inside.T).astype(np.float32).transpose(1, 2, 0)
    rows, columns = ([1, size - 2, 1] for size in shape[2:])
    return np.asarray(kinds.repeat(columns, 1).repeat(rows, 0).transpose(2, 0, 1)[None])


def _worth_splitting(convolution: Node, concat_uses: int) -> bool:
    attrs = convolution.attrs
    return bool(attrs["group"] == 1 and max(attrs["extents"]) > 1 and concat_uses == 1)


def _convolve_parts(convolution: Node, concat: Node, graph: Graph) -> list[Node]:
    """Convolve each part and add up, because a skip's window is far smaller than a decoder's."""
    ends = np.cumsum([graph.shapes[name][1] for name in concat.inputs])
    weights = np.split(graph.constants[convolution.inputs[1]], ends[:-1], axis=1)
    nodes: list[Node] = []
    for index, (part, weight) in enumerate(zip(concat.inputs, weights, strict=True)):
        name = f"{convolution.output}:part{index}"
        graph.constants[f"{name}:weight"], graph.shapes[f"{name}:weight"] = weight, weight.shape
        bias = convolution.inputs[2:] if index == 0 else []
        added = [replace(convolution, inputs=[part, f"{name}:weight", *bias], output=name)]
        if nodes:
            added.append(Node("Add", [nodes[-1].output, name], f"{name}:sum"))
        nodes += added
    nodes[-1].output = convolution.output
    graph.shapes.update({node.output: graph.shapes[convolution.output] for node in nodes})
    return nodes


def _as_silu(node: Node, made_by: dict[str, Node]) -> Node:
    if node.op == "Mul":
        for x, gate in (node.inputs, node.inputs[::-1]):
            if gate in made_by and made_by[gate].op == "Sigmoid" and made_by[gate].inputs == [x]:
                return Node("Silu", [x], node.output)
    return node
