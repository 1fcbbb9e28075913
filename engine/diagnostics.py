"""What the engine has installed, and why a GPU is or is not in use."""

from __future__ import annotations

import platform
import shutil
import sys
from importlib import metadata

import onnxruntime
import rasterio
import torch

from ..errors import WhymapError
from ..models.loading import load_model
from ..models.torch_backend import torch_device

PACKAGES = ("numpy", "rasterio", "onnx", "torch", "transformers", "diffusers", "distributed")


def diagnose() -> dict[str, str]:
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    facts = {"Python": f"{platform.python_version()} ({sys.executable})"}
    facts |= {name: installed.get(name, "not installed") for name in PACKAGES}
    facts |= {"onnxruntime": onnxruntime.__version__, "GDAL": rasterio.__gdal_version__}
    facts["Predictions run on"] = load_model("flood").backend.device
    facts["Explanations run on"] = torch_device("auto")
    facts["GPU"] = _gpu()
    return facts


def _gpu() -> str:
    if sys.platform == "darwin":
        return "Not used: Whymap supports NVIDIA GPUs only."
    if not shutil.which("nvidia-smi") and not torch.cuda.is_available():
        return "Not used: no NVIDIA driver was found."
    if (
        not torch.version.cuda
        or "CUDAExecutionProvider" not in onnxruntime.get_available_providers()
    ):
        return "Not fully used: the engine has CPU builds. Set it up again with the CUDA build."
    try:
        torch_device("cuda")
        load_model("flood", "cuda")
    except WhymapError as error:
        return f"Not fully used. {error}"
    return torch.cuda.get_device_name()
