"""Rewrites that keep a graph's result and make its windows cheaper."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..geometry import Geometry
from ..graph import Graph, Node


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
    return graph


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
