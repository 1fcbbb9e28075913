"""Runs one task for each block of a scene: here or on a Dask cluster, and resumable."""

from __future__ import annotations

import contextlib
import itertools
import shutil
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ...errors import OptionError, first_line
from ..feedback import Feedback

Arrays = dict[str, np.ndarray]
Item = TypeVar("Item")
Task = Callable[[Item, Callable[[float], None]], Arrays]  # reports its progress in shares of 1
KEEP_SECONDS = 14 * 24 * 3600


class Tasks:
    """`checkpoints` must be a folder named after everything that the results depend on."""

    def __init__(
        self, checkpoints: Path | None = None, client: Any = None, fewest: int = 2
    ) -> None:
        """A stage of fewer than `fewest` blocks is not worth storing."""
        self._checkpoints, self._stages = checkpoints, itertools.count()
        self._client, self._fewest = client, fewest

    def map(
        self, task: Task[Item], items: Sequence[Item], label: str, feedback: Feedback
    ) -> Iterator[tuple[Item, Arrays]]:
        """Results in the order of the items, so that sums never depend on who ran what."""
        stage, folder = (
            next(self._stages),
            self._checkpoints if len(items) >= self._fewest else None,
        )
        files = [folder and folder / f"{stage}-{index}.npz" for index in range(len(items))]
        stored = [bool(file and file.exists()) for file in files]
        if any(stored):
            feedback.log(f"{label}: resuming after {sum(stored)} of {len(items)} blocks.")
        missing = [item for item, done in zip(items, stored, strict=True) if not done]
        advance = feedback.counter(label, len(missing))
        if self._client and missing:
            results = self._on_cluster(task, missing, advance)
        else:
            results = (task(item, advance) for item in missing)
        for item, file, done in zip(items, files, stored, strict=True):
            result = (_load(file) or task(item, lambda _: None)) if file and done else next(results)
            if file and not done:
                _store(file, result)
            yield item, result

    def _on_cluster(
        self, task: Task[Item], items: Sequence[Item], advance: Callable[[float], None]
    ) -> Iterator[Arrays]:
        client = self._client
        ahead = 2 * max(sum(client.nthreads().values()), 1)  # bounds the results held in memory
        futures = (client.submit(_run_quietly, task, item, pure=False) for item in items)
        running = deque(itertools.islice(futures, ahead))
        while running:
            result = running.popleft().result()
            running.extend(itertools.islice(futures, 1))
            advance(1)
            yield result

    def forget(self) -> None:
        """Remove the checkpoints, and those of jobs that nobody came back to."""
        if self._checkpoints:
            shutil.rmtree(self._checkpoints, ignore_errors=True)
            for other in self._checkpoints.parent.glob("*"):
                with contextlib.suppress(OSError):
                    if time.time() - other.stat().st_mtime > KEEP_SECONDS:
                        shutil.rmtree(other)


def _run_quietly(task: Task[Item], item: Item) -> Arrays:
    return task(item, lambda _: None)


def connect(address: str) -> Any:
    try:
        from distributed import Client

        return Client(address, timeout=10, set_as_default=False)
    except ImportError as error:
        raise OptionError("A scheduler needs Dask: install Whymap's cluster extra.") from error
    except (OSError, ValueError) as error:
        raise OptionError(
            f"No Dask scheduler answers at {address} ({first_line(error)}): start one, or leave "
            "it out."
        ) from error


def _load(file: Path) -> Arrays | None:
    try:
        with np.load(file, allow_pickle=False) as stored:
            return dict(stored)
    except Exception:  # damaged by a crash, or just removed by an identical job: run it again
        return None


def _store(file: Path, result: Arrays) -> None:
    part = file.with_name(f"{uuid.uuid4().hex}.part.npz")
    with contextlib.suppress(OSError):  # a job that cannot be resumed can still finish
        try:
            file.parent.mkdir(0o700, parents=True, exist_ok=True)
            np.savez(part, allow_pickle=False, **result)
            part.replace(file)
        finally:
            part.unlink(missing_ok=True)
