"""The Python API: the same jobs as the command, with arrays and live models accepted too."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .catalog.algorithms import ALGORITHMS
from .engine.io.grid import Grid
from .engine.io.rasters import RasterFile
from .engine.io.writers import RasterData, write_raster
from .engine.job import destinations_in, run_job
from .errors import InputError, OptionError, WhymapError
from .window import Window

__all__ = ["Result", "WhymapError", "run"]


@dataclass
class Result:
    """`record` is what run.json holds. Without `out`, the files last until Python exits."""

    record: dict[str, Any]
    files: dict[str, Path]

    def read(self, name: str, band: int | None = None) -> np.ndarray:
        """A raster output as [bands, h, w], or one band of it, counted from 1, as [h, w]."""
        with RasterFile(str(self.files[name])).dataset as dataset:
            return np.asarray(dataset.read(band))


def run(
    algorithm: str,
    input: Any = None,
    *,
    out: str | Path | None = None,
    on_event: Callable[[dict[str, Any]], None] = lambda event: None,
    **options: Any,
) -> Result:
    """Run an algorithm. Options are the command's, with underscores; `class` is `class_`.

    Wherever a raster is taken, so is an array of [bands, h, w] or [h, w], with NaN or a mask for
    nodata. `model` may also be a torch module, or a function of float32 [batch, bands, h, w].
    """
    if algorithm not in ALGORITHMS:
        raise OptionError(
            f"There is no algorithm {algorithm!r}: choose from {', '.join(ALGORITHMS)}."
        )
    declared = ALGORITHMS[algorithm]
    given = {name.removesuffix("_"): value for name, value in options.items()}
    if input is not None:
        given["input" if declared.parameter("input") else "model"] = input
    folder = Path(out or tempfile.mkdtemp(dir=_results_folder().name))
    with tempfile.TemporaryDirectory(prefix="whymap-", ignore_cleanup_errors=True) as arrays:
        for name, value in given.items():
            if (parameter := declared.parameter(name)) and parameter.is_path:
                given[name] = _as_files(value, Path(arrays) / f"{name}_array")
            elif isinstance(value, np.ndarray):
                given[name] = value.tolist()
        return Result(*run_job(algorithm, given, destinations_in(declared, folder), on_event))


@functools.cache
def _results_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="whymap-", ignore_cleanup_errors=True)


def function_for(algorithm: str) -> Callable[..., Result]:
    def function(input: Any = None, **options: Any) -> Result:
        return run(algorithm, input, **options)

    function.__name__, function.__doc__ = (
        algorithm,
        f"{ALGORITHMS[algorithm].help}\n\n{run.__doc__}",
    )
    return function


def _as_files(value: Any, stem: Path) -> Any:
    if isinstance(value, list | tuple):
        stem.mkdir()
        return [_as_files(entry, stem / f"array_{index}") for index, entry in enumerate(value)]
    if not isinstance(value, np.ndarray):
        return value
    if value.ndim not in (2, 3) or not value.size or value.dtype.kind not in "biuf":
        raise InputError(
            f"An array of {value.dtype} {value.shape} is no raster: give [bands, h, w]."
        )
    array = value.reshape(-1, *value.shape[-2:])
    kind = {"bool": "uint8", "float16": "float32"}.get(array.dtype.name, array.dtype.name)
    valid = np.asarray(~np.ma.getmaskarray(array).any(0, keepdims=True))

    def read(window: Window) -> np.ndarray:
        index = (..., *window.slices)
        return np.concatenate([np.ma.getdata(array)[index], valid[index]])

    path = stem.with_suffix(".tif")
    write_raster(path, Grid(array.shape[1:]), RasterData(read, [""] * len(array), kind, None), {})
    return str(path)
