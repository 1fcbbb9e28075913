"""One run of one algorithm: its options, its outputs and its record."""

from __future__ import annotations

import copy
import errno
import hashlib
import importlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import rasterio
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.errors import RasterioError

from .. import __version__
from ..catalog.algorithms import ALGORITHMS
from ..catalog.common import OUTPUT_SUFFIXES
from ..catalog.declarations import Algorithm
from ..errors import OutputError, first_line
from .feedback import Event, Feedback
from .io import writers
from .io.grid import Grid
from .io.staging import Staging
from .methods.tasks import Tasks, connect

RUN_FORMAT = 1
GDAL_CACHE_BYTES = 256 << 20  # GDAL's default is a share of the machine, so memory would grow


class Job:
    def __init__(
        self, name: str, options: dict[str, Any], staging: Staging, feedback: Feedback
    ) -> None:
        self.name, self.options, self.staging, self.feedback = name, options, staging, feedback
        self.log = feedback.log
        self.record: dict[str, Any] = {}
        self.parts: list[Job] = []
        self._tasks: list[Tasks] = []
        self._prefix = ""
        self.cluster: Any = None

    def for_raster(self, stem: str) -> Job:
        """The same job with a record of its own, and its outputs in a folder for one raster."""
        part = copy.copy(self)
        part.record, part._prefix = {}, f"{stem}/"
        for output in ALGORITHMS[self.name].outputs:
            if path := self.staging.destinations.get(output.name):
                self.staging.add(part._prefix + output.name, path.parent / stem / path.name)
        self.parts.append(part)
        return part

    def path(self, output: str) -> Path:
        return self.staging.path(self._prefix + output)

    def wants(self, output: str) -> bool:
        return output in self.staging.destinations

    def conclude(self, message: str) -> None:
        """The job's outcome in a sentence."""
        self.record["message"] = message
        self.log(message)

    def checkpoints(
        self, inputs: Iterable[str | Path], model_hash: str | None, area_hash: str | None = None
    ) -> Path | None:
        """A folder named after all that results depend on; None if some of that is unknowable.

        `area_hash` stands for the area's path, which QGIS makes anew for each run.
        """
        paths = [os.path.abspath(path) for path in inputs]
        if model_hash is None or not all(map(os.path.exists, paths)):
            return None
        states = [
            (path, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
            for path in paths
            for s in [os.stat(path)]
        ]
        options = {name: value for name, value in self.options.items() if name != "scheduler"}
        options |= {"area": area_hash} if area_hash else {}
        key = json.dumps(
            plain([__version__, self.name, options, states, model_hash, len(self._tasks)])
        )
        cache = os.environ.get("WHYMAP_CACHE") or platformdirs.user_cache_dir("whymap")
        return Path(cache) / "resume" / hashlib.sha256(key.encode()).hexdigest()[:32]

    def tasks(self, checkpoints: Path | None, one_of_many: bool = False) -> Tasks:
        self._tasks.append(Tasks(checkpoints, self.cluster, 1 if one_of_many else 2))
        return self._tasks[-1]

    def write_raster(
        self, name: str, grid: Grid, data: writers.RasterData, style: str | None
    ) -> None:
        if self.wants(name):
            # File names only: a map that is passed on should not tell how a disk is laid out.
            declared = ALGORITHMS[self.name].parameters
            tags = {
                p.name: (_file_names if p.is_path else plain)(self.options[p.name])
                for p in declared
            }
            tags = {
                key: value
                for key, value in tags.items()
                if value is not None and key != "scheduler"
            }
            tags |= {"algorithm": self.name, "version": __version__}
            writers.write_raster(self.path(name), grid, data, tags)
            self._write_style(name, style)

    def write_features(
        self, name: str, grid: Grid, chunks: Iterable[writers.Features], style: str
    ) -> None:
        if self.wants(name):
            writers.write_features(self.path(name), name, grid, chunks)
            self._write_style(name, style)

    def write_table(
        self, name: str, rows: Sequence[dict[str, Any]], columns: Sequence[str] | None = None
    ) -> None:
        if self.wants(name):
            writers.write_table(self.path(name), plain(rows), columns)

    def write_text(self, name: str, text: str) -> None:
        if self.wants(name):
            self.path(name).write_text(text, "utf-8")

    def _write_style(self, name: str, style: str | None) -> None:
        if style:
            self.path(name).with_suffix(".qml").write_text(style, "utf-8")

    def close(self, succeeded: bool) -> None:
        for tasks in self._tasks if succeeded else []:
            tasks.forget()
        if self.cluster:
            self.cluster.close()
        self.staging.close()


def plain(value: Any) -> Any:
    """The value as strict JSON would hold it."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if value is None or isinstance(value, str | int | float) else type(value).__name__


def _file_names(value: Any) -> Any:
    if isinstance(value, list):
        return [_file_names(entry) for entry in value]
    value = value["path"] if isinstance(value, dict) else value
    return Path(value.partition("?")[0]).name if isinstance(value, str) else plain(value)


def destinations_in(algorithm: Algorithm, folder: Path | None) -> dict[str, Path]:
    return {output.name: folder / output.file for output in algorithm.outputs} if folder else {}


def run_job(
    name: str,
    given: dict[str, Any],
    destinations: dict[str, Path],
    send: Callable[[Event], None],
    token: str | None = None,
) -> tuple[dict[str, Any], dict[str, Path]]:
    """The record and the files written. On any failure, nothing is written or replaced."""
    algorithm = ALGORITHMS[name]
    options = algorithm.parse(given)
    for output in algorithm.outputs:
        allowed, path = OUTPUT_SUFFIXES.get(output.suffix), destinations.get(output.name)
        if allowed and path and path.suffix.lower()[1:] not in allowed:
            raise OutputError(
                f"{output.label} cannot be saved as {path.name}: use .{' or .'.join(allowed)}."
            )
    run = importlib.import_module(f".jobs.{name}", __package__).run
    job, began, succeeded = (
        Job(name, options, Staging(destinations, token), Feedback(send)),
        time.perf_counter(),
        False,
    )
    try:
        job.staging.open()
        job.cluster = connect(options["scheduler"]) if options.get("scheduler") else None
        with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES):
            run(job)
        about = {
            "format": RUN_FORMAT,
            "whymap": __version__,
            "algorithm": name,
            "parameters": options,
        }
        ending = {"seconds": round(time.perf_counter() - began, 3), "log": job.feedback.lines}
        for part in (*job.parts, job):
            record = plain({**about, **part.record, **ending})
            part.write_text("run", json.dumps(record, indent=2, allow_nan=False))
        job.staging.publish()
        succeeded = True
    except (OSError, RasterioError, DataSourceError, DataLayerError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        raise OutputError(
            "The outputs could not be written "
            f"({'the disk is full' if full else first_line(error)}): "
            "free some space, or choose another folder."
        ) from error
    finally:
        job.close(succeeded)
    return record, job.staging.written
