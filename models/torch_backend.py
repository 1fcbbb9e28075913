"""Whole passes of a PyTorch module, and its graph for the incremental runner."""

from __future__ import annotations

import copy
import hashlib
import io
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

from ..errors import ModelError, first_line
from .backends import NO_GPU, Backend, chosen_output
from .exported_program import ExportedProgram


def torch_device(device: str) -> str:
    """Resolve `auto`. On CUDA this turns TF32 off, whose rounding drowns what we measure."""
    if device == "cpu":
        return device
    try:
        if not torch.cuda.is_available():
            raise RuntimeError("PyTorch sees none")
        torch.ones(1, device="cuda").add(1).item()  # fails on a card that this build lacks
    except RuntimeError as error:
        if device == "cuda":
            raise ModelError(NO_GPU.format(first_line(error))) from error
        return "cpu"
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return "cuda"


class TorchBackend(Backend):
    runtime = "PyTorch"

    def __init__(self, module: torch.nn.Module, device: str) -> None:
        super().__init__()
        self.device = torch_device(device)
        # A copy, so that the caller's module keeps its device, precision and training mode.
        self._module = copy.deepcopy(module).float().eval().to(self.device)
        if isinstance(module, ExportedProgram):
            self.input_shape = module.input_shape
        digest = hashlib.sha256()
        for tensor in self._module.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().tobytes())
        self.sha256 = digest.hexdigest()

    @classmethod
    def from_file(cls, path: Path, exported: bool, device: str) -> TorchBackend:
        try:
            with warnings.catch_warnings(action="ignore"):
                module = ExportedProgram(path) if exported else torch.jit.load(path, "cpu")
        except (RuntimeError, KeyError, ValueError, TypeError, AttributeError) as error:
            raise ModelError(
                f"{path.name} is not a readable PyTorch model ({first_line(error)}): "
                "export it again, or export it to ONNX."
            ) from error
        backend = cls(module, device)
        with path.open("rb") as file:
            backend.sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        return backend

    def run(self, batch: np.ndarray, output: int) -> np.ndarray:
        with torch.no_grad():
            outputs = self._module(torch.from_numpy(batch).to(self.device))
        return np.asarray(chosen_output(outputs, output).cpu().numpy())

    def as_onnx(self, shape: tuple[int, ...]) -> onnx.ModelProto:
        return export_onnx(self._module, shape, self.device)


def export_onnx(
    module: torch.nn.Module, shape: tuple[int, ...], device: str = "cpu", free_size: bool = False
) -> onnx.ModelProto:
    stored, free = io.BytesIO(), {0: "batch", 2: "height", 3: "width"}
    axes = {"image": free, "output": free} if free_size else None
    # The tracing exporter takes TorchScript too, and a tenth of the time of torch.export.
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            module,
            (torch.zeros(shape, device=device),),
            stored,
            dynamo=False,
            opset_version=17,
            input_names=["image"],
            output_names=["output"],
            dynamic_axes=axes,
        )
    return onnx.load_from_string(stored.getvalue())
