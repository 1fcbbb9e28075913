"""The runtimes that make whole passes: ONNX Runtime, or a Python function."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from ..errors import ModelError, first_line

MAX_MODEL_BYTES = 2_000_000_000  # what one ONNX message can hold
MOST_LANES, SMALL_MODEL_BYTES = 8, 50_000_000  # each lane holds the activations of a tile
NO_GPU = "No CUDA GPU works here ({}): install the CUDA build of the engine, or use device cpu."


class Backend:
    """A network as it was saved. None in `input_shape` is a free axis."""

    runtime = "Python function"
    device = "cpu"
    input_shape: tuple[int | None, ...] = (None,) * 4
    input_type: np.dtype[Any] = np.dtype(np.float32)
    input_name = ""
    sha256: str | None = None
    lanes = 1  # how many batches `run_each` runs at once

    def __init__(self) -> None:
        self.output_names: list[str] = []
        self.metadata: dict[str, str] = {}

    def run(self, batch: np.ndarray, output: int) -> np.ndarray:
        raise NotImplementedError

    def run_each(self, batches: list[np.ndarray], output: int) -> list[np.ndarray]:
        return [self.run(batch, output) for batch in batches]

    def as_onnx(self, shape: tuple[int, ...]) -> onnx.ModelProto | None:
        """The network's graph, valid at least for inputs of `shape`."""
        return None


def chosen_output(outputs: Any, index: int) -> Any:
    listed = list(outputs.values()) if isinstance(outputs, dict) else outputs
    return listed[index] if isinstance(listed, list | tuple) else listed


class FunctionBackend(Backend):
    def __init__(self, function: Callable[[np.ndarray], Any], device: str) -> None:
        super().__init__()
        if device == "cuda":
            raise ModelError("A Python function chooses its own device: leave the device at auto.")
        self._function = function

    def run(self, batch: np.ndarray, output: int) -> np.ndarray:
        return np.asarray(chosen_output(self._function(batch), output))


class OnnxBackend(Backend):
    runtime = "ONNX Runtime"

    def __init__(self, path: Path, device: str) -> None:
        super().__init__()
        try:
            self._proto = onnx.load(path, format="protobuf", load_external_data=False)
            _check_external_size(self._proto)
            onnx.load_external_data_for_model(self._proto, str(path.parent))
            stored = self._proto.SerializeToString()
            self._session = open_session(stored, device)
        except ModelError:
            raise
        except Exception as error:  # neither library has a common base for its errors
            raise ModelError(
                f"{path.name} is not a readable ONNX model ({first_line(error)}): "
                "export or download it again, with any weights file beside it."
            ) from error
        self.sha256 = hashlib.sha256(stored).hexdigest()
        self.device = "cuda" if "CUDAExecutionProvider" in self._session.get_providers() else "cpu"
        if device == "cuda" and self.device != "cuda":
            raise ModelError(NO_GPU.format("ONNX Runtime cannot start CUDA"))
        if self.device == "cpu" and len(stored) < SMALL_MODEL_BYTES:
            self.lanes = min(os.cpu_count() or 1, MOST_LANES)
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4:
            raise ModelError(
                f"{path.name} does not take exactly one image: export it with one input "
                "of shape (batch, bands, height, width)."
            )
        self.input_name = inputs[0].name
        sizes = inputs[0].shape
        self.input_shape = tuple(s if isinstance(s, int) and s > 0 else None for s in sizes)
        declared = next(value for value in self._proto.graph.input if value.name == self.input_name)
        self.input_type = onnx.helper.tensor_dtype_to_np_dtype(declared.type.tensor_type.elem_type)
        self.output_names = [value.name for value in self._session.get_outputs()]
        self.metadata = {entry.key: entry.value for entry in self._proto.metadata_props}

    def run(self, batch: np.ndarray, output: int) -> np.ndarray:
        return np.asarray(
            self._session.run([self.output_names[output]], {self.input_name: batch})[0]
        )

    def run_each(self, batches: list[np.ndarray], output: int) -> list[np.ndarray]:
        """A core for each batch: a network of many small layers cannot keep several busy."""
        session, names = self._one_core_session, [self.output_names[output]]
        with ThreadPoolExecutor(self.lanes) as pool:
            return list(pool.map(lambda x: session.run(names, {self.input_name: x})[0], batches))

    @cached_property
    def _one_core_session(self) -> onnxruntime.InferenceSession:
        return open_session(self._proto.SerializeToString(), "cpu", threads=1)

    def as_onnx(self, shape: tuple[int, ...]) -> onnx.ModelProto:
        return self._proto


def _check_external_size(model: onnx.ModelProto) -> None:
    external = [t for t in model.graph.initializer if t.data_location == onnx.TensorProto.EXTERNAL]
    dtype = onnx.helper.tensor_dtype_to_np_dtype
    check_size(
        sum(int(np.prod(tensor.dims)) * dtype(tensor.data_type).itemsize for tensor in external)
    )


def check_size(size: int) -> None:
    if size > MAX_MODEL_BYTES:
        raise ModelError(f"The model holds {size / 1e9:.1f} GB and the limit is 2 GB: shrink it.")


def open_session(model: bytes, device: str, threads: int = 0) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, threads
    # A memory plan for each input size doubles the peak; idle spinning starves PyTorch and GDAL.
    options.enable_mem_pattern = False
    options.add_session_config_entry("session.force_spinning_stop", "1")
    providers: list[Any] = ["CPUExecutionProvider"]
    if device != "cpu" and "CUDAExecutionProvider" in onnxruntime.get_available_providers():
        onnxruntime.preload_dlls()
        # TF32 rounding is larger than the differences that we measure.
        providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": "0"}))
    session = onnxruntime.InferenceSession(model, options, providers)
    session.disable_fallback()
    return session
