"""Child processes free of QGIS's environment, whose output is read without blocking."""

from __future__ import annotations

import contextlib
import os
import queue
import subprocess  # nosec B404
import threading
from collections.abc import Callable, Mapping
from typing import IO

# These point into QGIS's own Python, GDAL and PROJ, which the engine's builds cannot use.
QGIS_VARIABLES = (
    *("PYTHON", "PROJ_", "QGIS_", "QT_", "GDAL_DATA", "GDAL_DRIVER_PATH", "GEOTIFF_CSV"),
    *("DYLD_", "VIRTUAL_ENV", "__PYVENV_LAUNCHER__"),
)
POLL_SECONDS = 0.05


class Cancelled(Exception):
    """The user stopped the work."""


def clean_environment(inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    kept = {k: v for k, v in inherited.items() if not k.upper().startswith(QGIS_VARIABLES)}
    return {**kept, "PYTHONUTF8": "1", "PYTHONNOUSERSITE": "1"}


class Child:
    """`lines` gets (stream name, line), and (stream name, None) when that stream ends."""

    def __init__(self, command: list[str], environment: Mapping[str, str]) -> None:
        # The command is a list, so no shell ever reads a user's text.
        self.process = subprocess.Popen(  # nosec B603
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            encoding="utf-8",
            errors="replace",
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self.lines: queue.Queue[tuple[str, str | None]] = queue.Queue()
        for name, stream in (("out", self.process.stdout), ("err", self.process.stderr)):
            threading.Thread(target=self._read, args=(name, stream), daemon=True).start()

    def _read(self, name: str, stream: IO[str]) -> None:
        with stream:
            for line in stream:
                self.lines.put((name, line.rstrip()))
        self.lines.put((name, None))

    def follow(self, check: Callable[[], None], on_line: Callable[[str, str], bool]) -> bool:
        """True once `on_line` is satisfied, False if the process ends first. `check` may raise."""
        open_streams = 2
        while open_streams:
            check()
            try:
                name, line = self.lines.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if line is None:
                open_streams -= 1
            elif on_line(name, line):
                return True
        self.process.wait()
        return False

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            if self.process.stdin:
                self.process.stdin.close()
