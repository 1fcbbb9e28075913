"""Outputs are written to hidden folders beside their destinations, and moved once all are whole."""

from __future__ import annotations

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from ...catalog.common import STAGING_PREFIX
from ...errors import OutputError

STALE_SIDECARS = (".aux.xml", ".ovr", ".msk", "-wal", "-shm")


class Staging:
    def __init__(self, destinations: dict[str, Path], token: str | None = None) -> None:
        self.destinations = {name: path.absolute() for name, path in destinations.items()}
        self.written: dict[str, Path] = {}
        self._name = STAGING_PREFIX + (token or uuid.uuid4().hex)
        self._locks: list[FileLock] = []
        self._made: list[Path] = []
        if len(set(self.destinations.values())) < len(destinations):
            raise OutputError("Two outputs have the same file name: give each its own.")

    def open(self) -> None:
        for name, path in self.destinations.items():
            self.add(name, path)

    def add(self, name: str, path: Path) -> None:
        """Fails at once, not after the work, if the output cannot be written."""
        self.destinations[name], folder = path, path.parent
        try:
            if path.is_dir():
                raise OutputError(f"{path} is a folder: remove it, or choose another output.")
            if not (folder / self._name).exists():
                self._made += [above for above in (folder, *folder.parents) if not above.exists()]
                _remove_abandoned(folder)
                (folder / self._name).mkdir(parents=True)
                self._locks.append(FileLock(folder / self._name / "lock", thread_local=False))
                self._locks[-1].acquire()
                (folder / self._name / "locked").touch()
        except OSError as error:
            raise OutputError(
                f"Cannot write to {folder} ({error.strerror}): choose another output folder."
            ) from error

    @property
    def scratch(self) -> Path:
        """Beside the outputs, because the system's temporary folder is often small or in memory."""
        return Path(self._locks[0].lock_file).parent

    def protect(self, inputs: Iterable[str | Path]) -> None:
        for source in filter(os.path.exists, inputs):
            for path in self.destinations.values():
                if path.exists() and path.samefile(source):
                    raise OutputError(f"{path} is an input of this job: choose another output.")

    def path(self, name: str) -> Path:
        """Where to write an output. Files written beside it are published with it."""
        destination = self.written[name] = self.destinations[name]
        folder = destination.parent / self._name / name.rpartition("/")[2]
        folder.mkdir(exist_ok=True)
        return folder / destination.name

    def publish(self) -> None:
        """All or nothing: if one file cannot be replaced, the earlier ones are put back."""
        moves: list[tuple[Path, Path]] = []
        try:
            for name, destination in self.written.items():
                staged = self.path(name).parent
                files = list(staged.iterdir())
                old = [destination.with_name(file.name) for file in files]
                old += [destination.with_name(destination.name + end) for end in STALE_SIDECARS]
                aside = [(path, staged / f"{path.name}.old") for path in old if path.exists()]
                for source, target in aside + [
                    (file, destination.with_name(file.name)) for file in files
                ]:
                    source.replace(target)
                    moves.append((source, target))
        except BaseException as error:
            for source, target in reversed(moves):
                target.replace(source)
            if isinstance(error, OSError):
                raise OutputError(
                    f"Cannot replace {destination} ({error.strerror}): close it, or choose "
                    "another name."
                ) from error
            raise

    def close(self) -> None:
        for lock in self._locks:
            lock.release()
            shutil.rmtree(Path(lock.lock_file).parent, ignore_errors=True)
        for folder in sorted(self._made, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()  # only if it is still empty


def _remove_abandoned(folder: Path) -> None:
    """A job that was killed leaves its folder behind, but no longer holds the lock in it."""
    for marker in folder.glob(f"{STAGING_PREFIX}*/locked"):
        with contextlib.suppress(OSError):
            with FileLock(marker.with_name("lock"), timeout=0):
                pass
            shutil.rmtree(marker.parent)
