"""Cuts a YOLO head down to the anchors near some boxes, so that fast mode decodes only those."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...window import Window
from ..geometry import Geometry
from ..graph import Graph


def with_picked_anchors(geometry: Geometry, boxes: np.ndarray) -> tuple[Graph, np.ndarray] | None:
    """The graph, and which of the original anchors it gives; None for another kind of head."""
    graph = geometry.graph
    head = [
        node
        for node in geometry.changed_inputs
        if node not in geometry.footprints and node not in geometry.linearised
    ]
    picked, entries = {}, {}
    for node in (node for node in head if geometry.scales.keys() & set(node.inputs)):
        shape = graph.shapes[node.inputs[0]]
        if node.op != "Reshape" or node.attrs["shape"] != (*shape[:2], shape[2] * shape[3]):
            return None
        near = np.zeros(shape[2:], bool)
        for box in map(Window._make, geometry.cells(node.inputs[0], boxes).tolist()):
            near[box.grow(1 + max(box.shape) // 3).clip(Window.of(shape)).slices] = True
        picked[near.size], entries[node] = near.ravel(), np.argwhere(near)
    total = sum(picked)
    if graph.shapes.get(graph.output, (0,))[-1] != total:
        return None
    anchors = np.flatnonzero(np.concatenate([picked[n] for n in sorted(picked, reverse=True)]))
    counts = {size: int(near.sum()) for size, near in picked.items()} | {total: len(anchors)}
    shapes, constants, changed = dict(graph.shapes), dict(graph.constants), {}
    for node in head:
        *others, last = shapes.get(node.output, (0,))
        if last not in counts:
            return None
        shapes[node.output] = (*others, counts[last])
        if node in entries:
            changed[node] = replace(node, op="Pick", attrs={"cells": entries[node]})
        elif node.op == "Reshape":
            changed[node] = replace(node, attrs={"shape": shapes[node.output]})
        for name in constants.keys() & set(node.inputs):
            if constants[name].shape[-1:] == (total,):
                constants[name] = constants[name][..., anchors]
    nodes = [changed.get(node, node) for node in graph.nodes]
    return replace(graph, nodes=nodes, shapes=shapes, constants=constants), anchors
