"""ONNX operators on whole tensors, in PyTorch. Any other operator runs in ONNX Runtime."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph import Graph, Node

Operator = Callable[..., Tensor]


def _pad(x: Tensor, pads: list[int], value: float = 0.0, mode: str = "constant") -> Tensor:
    top, left, bottom, right = pads
    if mode == "constant":
        return F.pad(x, (left, right, top, bottom), value=value) if any(pads) else x
    return F.pad(x, (left, right, top, bottom), "replicate" if mode == "edge" else mode)


def convolve(
    attrs: dict[str, Any], x: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    pads = attrs["pads"]
    if pads[:2] != pads[2:] or min(pads) < 0:
        x, pads = _pad(x, pads), [0, 0]
    return F.conv2d(x, weight, bias, attrs["strides"], pads[:2], attrs["dilations"], attrs["group"])


def convolve_transposed(
    attrs: dict[str, Any], x: Tensor, weight: Tensor, bias: Tensor | None = None
) -> Tensor:
    if "phases" in attrs:
        spread = interleaved(F.conv2d(x, weight, padding=weight.shape[2] - 1))
    else:
        spread = F.conv_transpose2d(
            x, weight, None, attrs["strides"], 0, 0, attrs["group"], attrs["dilations"]
        )
    top, left, bottom, right = attrs["pads"]
    rows, columns = attrs.get("output_padding", (0, 0))
    cropped = _pad(spread, [-top, -left, rows - bottom, columns - right])
    return cropped if bias is None else cropped + bias[:, None, None]


def interleaved(phases: Tensor) -> Tensor:
    """[B, 4C, h, w] to [B, C, 2h, 2w]."""
    count, _, rows, columns = phases.shape
    pairs = phases.permute(0, 2, 3, 1).unflatten(3, (2, -1)).transpose(2, 3)
    return pairs.reshape(count, 2 * rows, 2 * columns, -1).permute(0, 3, 1, 2)


def _overhang(attrs: dict[str, Any], x: Tensor) -> list[int]:
    """The further padding by which `ceil_mode` lets the last window hang over the edge."""
    extra = [0, 0, 0, 0]
    for axis in (0, 1) if attrs.get("ceil_mode") else ():
        size, stride, extent = x.shape[2 + axis], attrs["strides"][axis], attrs["extents"][axis]
        before, after = attrs["pads"][axis::2]
        spare = -(size + before + after - extent) % stride
        extra[2 + axis] = spare if after + spare < extent else 0
    return extra


def max_pool(attrs: dict[str, Any], x: Tensor) -> Tensor:
    pads = [pad + extra for pad, extra in zip(attrs["pads"], _overhang(attrs, x), strict=True)]
    padded = _pad(x, pads, -torch.inf)
    return F.max_pool2d(padded, attrs["kernel_shape"], attrs["strides"], 0, attrs["dilations"])


def _average_pool(attrs: dict[str, Any], x: Tensor) -> Tensor:
    def pooled(values: Tensor, pad_value: float) -> Tensor:
        padded = _pad(_pad(values, attrs["pads"], pad_value), _overhang(attrs, x))
        return F.avg_pool2d(padded, attrs["kernel_shape"], attrs["strides"])

    counted = torch.ones(1, 1, *x.shape[2:], device=x.device)
    return pooled(x, 0.0) / pooled(counted, float(attrs.get("count_include_pad", 0)))


def _gemm(attrs: dict[str, Any], a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    product = (a.T if attrs.get("transA") else a) @ (b.T if attrs.get("transB") else b)
    scaled: Tensor = product * attrs.get("alpha", 1.0)
    return scaled if c is None else scaled + c * attrs.get("beta", 1.0)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    return torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc")


def _layer_norm(attrs: dict[str, Any], x: Tensor, *affine: Tensor) -> Tensor:
    normal = F.layer_norm(x, x.shape[attrs.get("axis", -1) :], eps=attrs.get("epsilon", 1e-5))
    return normal * affine[0] + sum(affine[1:])


def _instance_norm(attrs: dict[str, Any], x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    """PyTorch's own gives wrong gradients when channels lie last in memory."""
    normal = F.layer_norm(x, x.shape[2:], eps=attrs.get("epsilon", 1e-5))
    shape = -1, *[1] * (x.ndim - 2)
    return normal * scale.view(shape) + bias.view(shape)


PLAIN: dict[str, Operator] = {
    "Relu": torch.relu,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "Sigmoid": torch.sigmoid,
    "HardSwish": F.hardswish,
    "Silu": F.silu,
    "Tanh": torch.tanh,
    "Softplus": F.softplus,
    "Mish": F.mish,
    "Erf": torch.erf,
    "Exp": torch.exp,
    "Log": torch.log,
    "Sqrt": torch.sqrt,
    "Abs": torch.abs,
    "Neg": torch.neg,
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": _divide,
    "Pow": torch.pow,
    "Min": lambda *xs: functools.reduce(torch.minimum, xs),
    "Max": lambda *xs: functools.reduce(torch.maximum, xs),
    "Identity": torch.clone,
    "Float": lambda x: x.to(torch.float32, copy=True),
    "MatMul": torch.matmul,
    "GlobalAveragePool": lambda x: x.mean(tuple(range(2, x.ndim)), keepdim=True),
    "GlobalMaxPool": lambda x: x.amax(tuple(range(2, x.ndim)), keepdim=True),
}
WITH_ATTRIBUTES: dict[str, Operator] = {
    "Conv": convolve,
    "ConvTranspose": convolve_transposed,
    "MaxPool": max_pool,
    "AveragePool": _average_pool,
    "Gemm": _gemm,
    "LayerNormalization": _layer_norm,
    "BatchNormalization": lambda a, x, scale, bias, mean, variance: F.batch_norm(
        x, mean, variance, scale, bias, eps=a.get("epsilon", 1e-5)
    ),
    "InstanceNormalization": _instance_norm,
    "LeakyRelu": lambda a, x: F.leaky_relu(x, a.get("alpha", 0.01)),
    "Elu": lambda a, x: F.elu(x, a.get("alpha", 1.0)),
    "Selu": lambda a, x: F.elu(x, a.get("alpha", 1.6732632)) * a.get("gamma", 1.050701),
    "Gelu": lambda a, x: F.gelu(x, approximate=a.get("approximate", "none")),
    "HardSigmoid": lambda a, x: (x * a.get("alpha", 0.2) + a.get("beta", 0.5)).clamp(0, 1),
    "Clip": lambda a, x: x.clamp(-torch.inf if a["min"] is None else a["min"], a["max"]),
    "Softmax": lambda a, x: x.softmax(a["axis"]),
    "LogSoftmax": lambda a, x: x.log_softmax(a["axis"]),
    "Concat": lambda a, *xs: torch.cat(xs, a["axis"]),
    "Slice": lambda a, x: x[a["index"]],
    "Pick": lambda a, x: x[..., a["cells"][:, 0], a["cells"][:, 1]],
    "Pad": lambda a, x: _pad(x, **a),
    "Resize": lambda a, x: F.interpolate(x, **a),
    "Reshape": lambda a, x: x.reshape(a["shape"]),
    "Transpose": lambda a, x: x.permute(*a.get("perm", reversed(range(x.ndim)))),
    "ReduceMean": lambda a, x: x.mean(a["axes"], a["keepdims"]),
    "ReduceSum": lambda a, x: x.sum(a["axes"], a["keepdims"]),
    "ReduceMax": lambda a, x: x.amax(a["axes"], a["keepdims"]),
}


class ForeignOperator:
    """One node in a session of its own. It takes one sample at a time and has no gradient."""

    def __init__(self, node: Node, graph: Graph) -> None:
        self._proto, self._output, self._opsets = node.proto, node.output, graph.opsets
        self._inputs = node.inputs
        self._session: onnxruntime.InferenceSession | None = None

    def __call__(self, *inputs: Tensor) -> Tensor:
        named = zip(filter(None, self._inputs), inputs, strict=True)
        feed = {name: x.detach().cpu().contiguous().numpy() for name, x in named}
        self._session = self._session or self._open(feed)
        return torch.from_numpy(self._session.run([self._output], feed)[0]).to(inputs[0].device)

    def _open(self, feed: dict[str, Any]) -> onnxruntime.InferenceSession:
        helper = onnx.helper
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for name, x in feed.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(self._output)]
        opsets = [helper.make_opsetid(*opset) for opset in self._opsets.items()]
        graph = helper.make_graph([self._proto], "node", inputs, outputs)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        providers = ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(model.SerializeToString(), options, providers)


def operator_for(node: Node, graph: Graph) -> Operator:
    """A function of the node's inputs, those with an empty name left out."""
    if node.op in WITH_ATTRIBUTES:
        return functools.partial(WITH_ATTRIBUTES[node.op], node.attrs)
    return PLAIN.get(node.op) or ForeignOperator(node, graph)
