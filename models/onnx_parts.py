"""Cuts parts out of a stored ONNX model, to run in sessions of their own."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import onnx
import onnxruntime
from onnx import helper

from .backends import open_session


def nodes_between(
    stored: onnx.ModelProto, inputs: Collection[str], outputs: Collection[str]
) -> list[onnx.NodeProto]:
    """The nodes that make `outputs` when `inputs` are given, in their order."""
    needed, nodes = set(outputs), []
    for node in reversed(stored.graph.node):
        if any(name in needed and name not in inputs for name in node.output):
            needed.update(filter(None, node.input))
            nodes.append(node)
    return nodes[::-1]


def open_part(
    stored: onnx.ModelProto, source: str, outputs: Sequence[str]
) -> onnxruntime.InferenceSession:
    """From one float32 tensor to some others, on one core."""
    nodes = nodes_between(stored, [source], outputs)
    used = {name for node in nodes for name in node.input}
    ends = [helper.make_tensor_value_info(source, onnx.TensorProto.FLOAT, None)]
    declared = [value for value in stored.graph.input if value.name == source]
    weights = [tensor for tensor in stored.graph.initializer if tensor.name in used]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    part = helper.make_model(
        helper.make_graph(nodes, "part", declared or ends, results, weights),
        opset_imports=stored.opset_import,
        ir_version=max(stored.ir_version, 4),  # from 4 on, weights need not be inputs
        functions=stored.functions,
    )
    return open_session(part.SerializeToString(), "cpu", threads=1)
