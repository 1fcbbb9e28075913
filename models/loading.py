"""From a bundled name, a file, a module or a function to a model with its card."""

from __future__ import annotations

import os
import sys
import uuid
import zipfile
from pathlib import Path
from typing import Any

from ..catalog.common import BUNDLED_MODELS
from ..errors import ModelError
from .backends import Backend, FunctionBackend, OnnxBackend, check_size
from .card import Card
from .card_sources import card_beside, read_card_file, read_metadata
from .model import Model

WEIGHTS = Path(__file__).parent.parent / "resources" / "weights"
CHECKPOINT = (
    "{} is a checkpoint of pickled objects or bare weights, which Whymap does not open: load it in "
    "your own code and run torch.onnx.export(model, (example,), 'model.onnx') "
    "(for Ultralytics: yolo export model=best.pt format=onnx)."
)


def model_path(source: Any) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    return WEIGHTS / f"{source}.onnx" if source in BUNDLED_MODELS else Path(source).expanduser()


def load_model(
    source: Any,
    device: str = "auto",
    card_file: Path | None = None,
    overrides: Card | None = None,
    raster_shape: tuple[int, int, int] | None = None,
) -> Model:
    """`raster_shape` (bands, rows, columns) is a hint for models that do not declare theirs."""
    path = model_path(source)
    backend = _open_file(path, device) if path else _wrap(source, device)
    card_file = card_file or (card_beside(path) if path else None)
    stated = read_card_file(card_file) if card_file else Card()
    stated = stated.overridden_by(overrides or Card())
    embedded, convention = read_metadata(backend.metadata, _output_index(backend, stated))
    name = Card(name=path.stem if path else getattr(source, "__name__", type(source).__name__))
    card = name.overridden_by(embedded).overridden_by(stated)
    sources = [f"{convention} metadata"] * bool(convention) + (
        [card_file.name] if card_file else []
    )
    model = Model(backend, card, _output_index(backend, card), device, sources, raster_shape)
    arguments = path.resolve() if path else source, device, card_file and card_file.resolve()
    model.recipe = _load_once, (uuid.uuid4().hex, *arguments, overrides, raster_shape)
    return model


_last_loaded: dict[str, Model] = {}


def _load_once(token: str, *arguments: Any) -> Model:
    """A worker is sent the same model with every block of a job."""
    if token not in _last_loaded:
        _last_loaded.clear()
        _last_loaded[token] = load_model(*arguments)
    return _last_loaded[token]


def _output_index(backend: Backend, card: Card) -> int:
    names = backend.output_names
    if card.output in names:
        return names.index(card.output)
    if card.output is None or (
        card.output.isdecimal() and (not names or int(card.output) < len(names))
    ):
        return int(card.output or 0)
    raise ModelError(
        f"The model has no output {card.output!r}: choose one of {names or 'numbers'}."
    )


def _wrap(source: Any, device: str) -> Backend:
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.export.ExportedProgram):
        raise ModelError("Pass the module itself, or the path of the saved exported program.")
    if torch and isinstance(source, torch.nn.Module):
        from .torch_backend import TorchBackend

        return TorchBackend(source, device)
    if callable(source):
        return FunctionBackend(source, device)
    raise ModelError("The model must be a bundled name, a file, a torch module or a function.")


def _open_file(path: Path, device: str) -> Backend:
    if not path.is_file():
        bundled = " or ".join(BUNDLED_MODELS)
        raise ModelError(f"There is no model file {path}: give an existing file, or {bundled}.")
    check_size(path.stat().st_size)
    if path.suffix.lower() != ".onnx" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2] for name in archive.namelist()}
        if "models/model.json" in members or "constants.pkl" in members:
            from .torch_backend import TorchBackend

            return TorchBackend.from_file(path, "models/model.json" in members, device)
    if path.suffix.lower() == ".pt2":
        raise ModelError(f"{path.name} is damaged or too old: export it with PyTorch 2.9 or later.")
    if path.suffix.lower() in (".pt", ".pth", ".ckpt", ".pkl", ".pickle", ".bin", ".safetensors"):
        raise ModelError(CHECKPOINT.format(path.name))
    return OnnxBackend(path, device)
