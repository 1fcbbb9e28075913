"""An ONNX graph fixed to one input size: constants folded, shapes known, layout NCHW."""

from __future__ import annotations

import math
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

Shape = tuple[int, ...]
SLIDING = {"Conv", "MaxPool", "AveragePool"}
RESHAPES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze"}
FLOAT_TYPES = {onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE}


@dataclass(eq=False)
class Node:
    """One output of one operator."""

    op: str
    inputs: list[str]
    output: str
    attrs: dict[str, Any] = field(default_factory=dict)
    proto: onnx.NodeProto = field(default_factory=onnx.NodeProto)


@dataclass
class Graph:
    nodes: list[Node]
    constants: dict[str, np.ndarray]
    shapes: dict[str, Shape]
    input: str
    output: str
    opsets: dict[str, int]

    def uses(self) -> Counter[str]:
        return Counter([self.output, *(name for node in self.nodes for name in node.inputs)])

    def producers(self) -> dict[str, Node]:
        return {node.output: node for node in self.nodes}

    def argument(self, node: Node, position: int, name: str, default: Any = None) -> Any:
        """A setting that is an attribute in old opsets and a constant input in new ones.

        Raises KeyError if the input is computed at run time.
        """
        if position < len(node.inputs) and node.inputs[position]:
            return self.constants[node.inputs[position]].tolist()
        return node.attrs.get(name, default)

    def prune(self) -> None:
        """Drop the nodes that the output does not depend on."""
        needed, kept = {self.output}, []
        for node in reversed(self.nodes):
            if node.output in needed:
                needed.update(node.inputs)
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = {name: value for name, value in self.constants.items() if name in needed}

    def multiplications(self, node: Node) -> int:
        """The cost of a whole convolution; other operators count one per output value."""
        size = math.prod(self.shapes.get(node.output, ()))
        if node.op not in ("Conv", "ConvTranspose") or node.inputs[1] not in self.shapes:
            return size
        if node.op == "ConvTranspose":
            size = math.prod(self.shapes.get(node.inputs[0], ()))
        return size * math.prod(self.shapes[node.inputs[1]][1:])


def specialise(
    model: onnx.ModelProto, shape: Shape, output: str, input_last: bool, output_last: bool
) -> Graph:
    """The graph of `output` for an NCHW input of `shape`; `*_last` mark NHWC ends."""
    fixed = _with_fixed_ends(model, shape, output, input_last, output_last)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(Path(folder) / "folded.onnx")
        onnxruntime.InferenceSession(fixed.SerializeToString(), options, ["CPUExecutionProvider"])
        folded = onnx.load(options.optimized_model_filepath)
    graph = _read(onnx.shape_inference.infer_shapes(folded, data_prop=True))
    graph.nodes = [_normalised(node, graph) for node in graph.nodes]
    _simplify_head(graph)
    graph.prune()
    return graph


def _with_fixed_ends(
    model: onnx.ModelProto, shape: Shape, output: str, input_last: bool, output_last: bool
) -> onnx.ModelProto:
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    graph = fixed.graph
    weights = {tensor.name for tensor in graph.initializer}
    source = next(value for value in graph.input if value.name not in weights)
    name, input_type = source.name, source.type.tensor_type.elem_type
    output_type = next(v for v in graph.output if v.name == output).type.tensor_type.elem_type
    if input_last:
        graph.node.insert(0, helper.make_node("Transpose", ["nchw:in"], [name], perm=[0, 2, 3, 1]))
        name = "nchw:in"
    if output_last:
        graph.node.append(helper.make_node("Transpose", [output], ["nchw:out"], perm=[0, 3, 1, 2]))
        output = "nchw:out"
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.append(helper.make_tensor_value_info(name, input_type, shape))
    graph.output.append(helper.make_tensor_value_info(output, output_type, None))
    fixed.ir_version = max(fixed.ir_version, 4)  # from 4 on, weights need not be inputs
    return fixed


def _read(model: onnx.ModelProto) -> Graph:
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    constants = {
        k: v.astype(np.float32) if v.dtype.kind == "f" else v for k, v in constants.items()
    }
    shapes: dict[str, Shape] = {name: value.shape for name, value in constants.items()}
    for value in (*graph.input, *graph.value_info, *graph.output):
        tensor = value.type.tensor_type
        if tensor.HasField("shape") and all(dim.dim_value > 0 for dim in tensor.shape.dim):
            shapes[value.name] = tuple(dim.dim_value for dim in tensor.shape.dim)
    nodes = []
    for proto in graph.node:
        values = {attr.name: helper.get_attribute_value(attr) for attr in proto.attribute}
        attrs = {k: v.decode() if isinstance(v, bytes) else v for k, v in values.items()}
        op = f"{proto.domain}.{proto.op_type}" if proto.domain else proto.op_type
        nodes += [Node(op, list(proto.input), name, attrs, proto) for name in proto.output if name]
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    return Graph(nodes, constants, shapes, graph.input[0].name, graph.output[0].name, opsets)


def _normalised(node: Node, graph: Graph) -> Node:
    """The node with its settings spelled out, or marked `Other` if it has an unusual form."""
    try:
        return _spell_out(node, graph)
    except (KeyError, NotImplementedError):
        return replace(node, op=f"Other:{node.op}")


def _spell_out(node: Node, graph: Graph) -> Node:
    if node.op == "Cast" and node.attrs["to"] in FLOAT_TYPES:
        return replace(node, op="Float")
    if node.op in SLIDING or node.op == "ConvTranspose":
        return replace(node, attrs=_sliding_settings(node, graph))
    if node.op in ("Resize", "Upsample"):
        return replace(node, op="Resize", inputs=node.inputs[:1], attrs=_resizing(node, graph))
    if node.op in ("Slice", "Split"):
        attrs: dict[str, Any] = {"index": _slices(node, graph)}
        return replace(node, op="Slice", inputs=node.inputs[:1], attrs=attrs)
    if node.op == "Pad":
        pads, mode = graph.argument(node, 1, "pads"), node.attrs.get("mode", "constant")
        if len(pads) != 8 or any(pads[0:2] + pads[4:6]) or mode == "wrap":
            raise NotImplementedError
        value = float(np.sum(graph.argument(node, 2, "value", 0.0)))
        attrs = {"pads": pads[2:4] + pads[6:8], "mode": mode, "value": value}
        return replace(node, inputs=node.inputs[:1], attrs=attrs)
    if node.op == "Clip":
        limits = {"min": graph.argument(node, 1, "min"), "max": graph.argument(node, 2, "max")}
        return replace(node, inputs=node.inputs[:1], attrs=limits)
    if node.op in ("Softmax", "LogSoftmax"):
        rank, flattens = len(graph.shapes[node.output]), graph.opsets[""] < 13
        axis = node.attrs.get("axis", 1 if flattens else -1) % rank
        if flattens and axis != rank - 1:
            raise NotImplementedError
        return replace(node, attrs={"axis": axis})
    if node.op in ("ReduceMean", "ReduceSum", "ReduceMax"):
        axes = graph.argument(node, 1, "axes")
        if not axes:
            raise NotImplementedError
        attrs = {"axes": axes, "keepdims": bool(node.attrs.get("keepdims", 1))}
        return replace(node, inputs=node.inputs[:1], attrs=attrs)
    if node.op in RESHAPES:
        attrs = {"shape": graph.shapes[node.output]}
        return replace(node, op="Reshape", inputs=node.inputs[:1], attrs=attrs)
    return node


def _sliding_settings(node: Node, graph: Graph) -> dict[str, Any]:
    before, after = graph.shapes[node.inputs[0]][2:], graph.shapes[node.output][2:]
    if len(before) != 2 or node.output != node.proto.output[0]:
        raise NotImplementedError
    attrs = {"strides": [1, 1], "dilations": [1, 1], "pads": [0] * 4, "group": 1, **node.attrs}
    if "Conv" in node.op:
        attrs["kernel_shape"] = graph.constants[node.inputs[1]].shape[2:]
    spread = zip(attrs["kernel_shape"], attrs["dilations"], strict=True)
    attrs["extents"] = [(size - 1) * gap + 1 for size, gap in spread]
    automatic = attrs.get("auto_pad", "NOTSET")
    if node.op == "ConvTranspose" and (automatic.startswith("SAME") or "output_shape" in attrs):
        raise NotImplementedError
    if node.op == "AveragePool" and max(attrs["dilations"]) > 1:
        raise NotImplementedError
    if automatic.startswith("SAME"):
        axes = zip(before, after, attrs["strides"], attrs["extents"], strict=True)
        totals = [max((out - 1) * stride + extent - size, 0) for size, out, stride, extent in axes]
        less, more = [total // 2 for total in totals], [(total + 1) // 2 for total in totals]
        attrs["pads"] = less + more if automatic == "SAME_UPPER" else more + less
    return attrs


def _resizing(node: Node, graph: Graph) -> dict[str, Any]:
    before, after = graph.shapes[node.inputs[0]], graph.shapes[node.output]
    if len(before) != 4 or before[:2] != after[:2] or node.attrs.get("antialias"):
        raise NotImplementedError
    modern = graph.opsets[""] >= 11
    mode = node.attrs.get("mode", "nearest")
    grid = node.attrs.get(
        "coordinate_transformation_mode", "half_pixel" if modern else "asymmetric"
    )
    rounding = node.attrs.get("nearest_mode", "round_prefer_floor" if modern else "floor")
    whole = after[2] % before[2] == 0 and after[3] % before[3] == 0
    scales = graph.constants.get(node.inputs[2 if modern else 1], np.ones(1))
    if not whole or np.any(scales % 1):
        raise NotImplementedError
    centred = grid in ("half_pixel", "pytorch_half_pixel")
    if mode == "nearest" and (
        (grid, rounding) == ("asymmetric", "floor") or (centred and rounding.startswith("round"))
    ):
        return {"size": after[2:], "mode": "nearest", "align_corners": None}
    if mode == "linear" and (centred or grid == "align_corners"):
        return {"size": after[2:], "mode": "bilinear", "align_corners": not centred}
    raise NotImplementedError


def _slices(node: Node, graph: Graph) -> tuple[slice, ...]:
    shape = graph.shapes[node.inputs[0]]
    index = [slice(0, size, 1) for size in shape]
    if node.op == "Split":
        axis, outputs = node.attrs.get("axis", 0), list(node.proto.output)
        start = sum(graph.shapes[name][axis] for name in outputs[: outputs.index(node.output)])
        index[axis] = slice(start, start + graph.shapes[node.output][axis], 1)
        return tuple(index)
    starts, ends = graph.argument(node, 1, "starts"), graph.argument(node, 2, "ends")
    axes = graph.argument(node, 3, "axes", range(len(starts)))
    steps = graph.argument(node, 4, "steps", [1] * len(starts))
    if min(steps) < 1:
        raise NotImplementedError
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(*slice(start, end, step).indices(shape[axis]))
    return tuple(index)


def _simplify_head(graph: Graph) -> None:
    """Undo two habits of exporters that would hide a map-shaped output."""
    made_by = graph.producers()
    last = made_by.get(graph.output)
    if last and last.op == "Reshape":
        before = graph.shapes.get(last.inputs[0], ())
        if len(before) == 4 and graph.shapes[last.output] == (1, *before[2:]):
            graph.output = last.inputs[0]
    for node in graph.nodes:  # channels moved last for a softmax, and back
        inner = made_by.get(node.inputs[0]) if node.op == "Transpose" else None
        if inner and inner.op in ("Softmax", "LogSoftmax") and inner.attrs["axis"] == 3:
            first = made_by.get(inner.inputs[0])
            if first and first.op == "Transpose":
                there, back = first.attrs.get("perm"), node.attrs.get("perm")
                if there and back and there[3] == 1 and [there[i] for i in back] == [0, 1, 2, 3]:
                    node.op, node.inputs, node.attrs = inner.op, first.inputs, {"axis": 1}
