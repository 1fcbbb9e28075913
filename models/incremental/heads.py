"""Cuts a YOLO head down to the anchors near some boxes, so that fast mode decodes only those."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ...window import Window
from ..geometry import Geometry
from ..graph import Graph

NEIGHBOUR = 0.01  # such an anchor off the boxes may belong to an object that overlaps one
SILENT = 1e-4  # a level with no anchor this confident on the boxes is left out, with its layers


def with_picked_anchors(
    geometry: Geometry, boxes: np.ndarray, confidence: np.ndarray
) -> tuple[Graph, np.ndarray] | None:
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
            near[box.clip(Window.of(shape)).slices] = True
        picked[near.size], entries[node] = near.ravel(), shape[2:]
    total = sum(picked)
    if graph.shapes.get(graph.output, (0,))[-1] != total or len(confidence) != total:
        return None
    sizes = sorted(picked, reverse=True)
    for size, part in zip(sizes, np.split(confidence, np.cumsum(sizes[:-1])), strict=True):
        picked[size] = (picked[size] | (part > NEIGHBOUR)) & (part[picked[size]] > SILENT).any()
    anchors = np.flatnonzero(np.concatenate([picked[size] for size in sizes]))
    if not len(anchors):
        return None
    counts = {size: int(near.sum()) for size, near in picked.items()} | {total: len(anchors)}
    shapes, constants, changed = dict(graph.shapes), dict(graph.constants), {}
    for node in head:
        *others, last = shapes.get(node.output, (0,))
        if last not in counts:
            return None
        shapes[node.output] = (*others, counts[last])
        if not counts[last]:
            constants[node.output] = np.zeros(shapes[node.output], np.float32)
        elif node in entries:
            cells = np.argwhere(picked[last].reshape(entries[node]))
            changed[node] = replace(node, op="Pick", attrs={"cells": cells})
        elif node.op == "Reshape":
            changed[node] = replace(node, attrs={"shape": shapes[node.output]})
        for name in constants.keys() & set(node.inputs):
            if constants[name].shape[-1:] == (total,):
                constants[name] = constants[name][..., anchors]
    nodes = [changed.get(node, node) for node in graph.nodes if node.output not in constants]
    graph = replace(graph, nodes=nodes, shapes=shapes, constants=constants)
    graph.prune()
    return graph, anchors
