"""Runs a `.pt2` file from `torch.export.save` without executing anything that it holds.

`torch.export.load` unpickles parts of the archive and evaluates its shape expressions and guards
as Python. Here the graph is read as data, and its nodes can only name tensor operators.
"""

from __future__ import annotations

import json
import operator
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .backends import check_size

DTYPES = {1: torch.uint8, 2: torch.int8, 3: torch.int16, 4: torch.int32, 5: torch.int64}
DTYPES |= {6: torch.float16, 7: torch.float32, 8: torch.float64, 12: torch.bool, 13: torch.bfloat16}
LITERALS = {"as_int", "as_ints", "as_float", "as_floats", "as_bool", "as_bools", "as_string"}
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "neg", "getitem")
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_")
SIZE_OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in ARITHMETIC + COMPARISONS},
    "torch.sym_max": max,
    "torch.sym_min": min,
    "torch.sym_float": float,
    "torch.sym_int": int,
    "math.trunc": int,
    "torch.sym_not": operator.not_,
}
NOT_ARITHMETIC = {"from_file", "save", "_print", "warn"}


class ExportedProgram(torch.nn.Module):
    def __init__(self, path: Path) -> None:
        super().__init__()
        with zipfile.ZipFile(path) as archive:
            check_size(sum(entry.file_size for entry in archive.infolist()))
            root = archive.namelist()[0].split("/")[0]
            module = json.loads(archive.read(f"{root}/models/model.json"))["graph_module"]
            stored = _tensors(archive, root, "weights") | _tensors(archive, root, "constants")
        self._graph, images = module["graph"], []
        self._weights: list[str] = []
        for spec in module["signature"]["input_specs"]:
            ((kind, entry),) = spec.items()
            if kind == "user_input":
                images.append(entry["arg"]["as_tensor"]["name"])
            else:
                self.register_buffer(f"w{len(self._weights)}", stored[entry[f"{kind}_name"]])
                self._weights.append(entry["arg"]["name"])
        (self._input,) = images
        sizes = self._graph["tensor_values"][self._input]["sizes"]
        batch, channels, height, width = (size.get("as_int") for size in sizes)
        self.input_shape = batch, channels, height, width
        outputs = module["signature"]["output_specs"]
        self._outputs = [spec["user_output"]["arg"] for spec in outputs if "user_output" in spec]
        for node in self._graph["nodes"]:
            _operator(node["target"])
        last_use = {
            name: index
            for index, node in enumerate(self._graph["nodes"])
            for name in _names([argument["arg"] for argument in node["inputs"]])
        }
        self._spent: dict[int, list[str]] = {}  # what no later node reads
        for name in last_use.keys() - set(_names(self._outputs)):
            self._spent.setdefault(last_use[name], []).append(name)

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, ...]:
        values = {name: getattr(self, f"w{index}") for index, name in enumerate(self._weights)}
        values[self._input] = image

        def read(argument: dict[str, Any]) -> Any:
            ((kind, content),) = argument.items()
            if kind in LITERALS:
                return content
            if kind in ("name", "as_name"):
                return values[content]
            if kind == "as_scalar_type":
                return torch.float32 if DTYPES[content].is_floating_point else DTYPES[content]
            if kind in ("as_none", "as_layout", "as_memory_format", "as_device"):
                others = {"as_memory_format": torch.contiguous_format, "as_device": image.device}
                return others.get(kind)
            return [read(part) for part in content] if isinstance(content, list) else read(content)

        for index, node in enumerate(self._graph["nodes"]):
            if "._assert" in node["target"] or ".sym_constrain" in node["target"]:
                continue
            positional = [read(a["arg"]) for a in node["inputs"] if a["kind"] != 2]
            named = {a["name"]: read(a["arg"]) for a in node["inputs"] if a["kind"] == 2}
            result = _operator(node["target"])(*positional, **named)
            results = result if isinstance(result, list | tuple) else [result]
            values.update(zip(_names(node["outputs"]), results, strict=False))
            for name in self._spent.get(index, ()):
                values.pop(name, None)
        outputs = tuple(read(output) for output in self._outputs)
        values.clear()  # `read` refers to itself, so it would hold them until the next collection
        return outputs


def _names(outputs: Any) -> list[str]:
    if isinstance(outputs, dict | list):
        parts = outputs.values() if isinstance(outputs, dict) else outputs
        return [name for part in parts for name in _names(part)]
    return [str(outputs)]


def _operator(target: str) -> Callable[..., Any]:
    if target in SIZE_OPERATORS:
        return SIZE_OPERATORS[target]
    *space, name, overload = target.split(".")
    if space == ["torch", "ops", "aten"] and name not in NOT_ARITHMETIC:
        found = getattr(getattr(torch.ops.aten, name), overload)
        if isinstance(found, torch._ops.OpOverload):
            return found
    raise ValueError(f"it uses {target}, which is not a standard tensor operator")


def _tensors(archive: zipfile.ZipFile, root: str, kind: str) -> dict[str, torch.Tensor]:
    folder, tensors = f"{root}/data/{kind}", {}
    listed = json.loads(archive.read(f"{folder}/model_{kind}_config.json"))["config"]
    for name, entry in listed.items():
        if entry["use_pickle"]:
            raise ValueError("it holds pickled objects, which could run code")
        meta, raw = entry["tensor_meta"], bytearray(archive.read(f"{folder}/{entry['path_name']}"))
        sizes, strides = ([part["as_int"] for part in meta[key]] for key in ("sizes", "strides"))
        flat = torch.frombuffer(raw, dtype=DTYPES[meta["dtype"]]) if raw else torch.empty(0)
        tensors[name] = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"]).clone()
    return tensors
