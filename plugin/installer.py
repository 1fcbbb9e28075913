"""Builds the engine's private environment with uv. A new one counts only once it has run."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import WhymapError
from .children import Cancelled, Child, clean_environment
from .launcher import Engine, Event
from .pythons import host_python, python_in

REQUIREMENTS = Path(__file__).parent.parent / "resources" / "requirements"
POINTER = "current.txt"
# Rough figures, for the dialog and the progress bar: the download, and the space on disk.
GIGABYTES = {"cpu": (0.4, 1.5), "cuda": (3.2, 6.5), "generative": (0.05, 0.2), "cluster": (0, 0.02)}
MIRROR_VARIABLES = {"UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_TORCH_BACKEND"}


def installed_python(home: Path) -> Path | None:
    pointer = home / POINTER
    python = python_in(home / pointer.read_text("utf-8") / "env") if pointer.is_file() else None
    return python if python and python.is_file() else None


def suitable_build() -> str:
    return "cuda" if shutil.which("nvidia-smi") and sys.platform != "darwin" else "cpu"


def sizes(parts: list[str]) -> tuple[float, float]:
    return sum(GIGABYTES[part][0] for part in parts), sum(GIGABYTES[part][1] for part in parts)


def torch_source(build: str, platform: str, environment: Mapping[str, str]) -> list[str]:
    """PyPI's PyTorch has CUDA on Linux only. The user's own mirror or backend is left alone."""
    if MIRROR_VARIABLES & environment.keys():
        return []
    if build == "cuda":
        return ["--torch-backend", "auto"]
    return ["--torch-backend", "cpu"] if platform == "linux" else []


@dataclass
class Installer:
    """`network` holds the proxy's variables."""

    home: Path
    build: str
    extras: list[str]
    on_event: Callable[[Event], None]
    is_cancelled: Callable[[], bool]
    network: dict[str, str] = field(default_factory=dict)

    def install(self) -> dict[str, str]:
        """The new engine's diagnostics."""
        self.home.mkdir(parents=True, exist_ok=True)
        needed = sizes([self.build, *self.extras])[1]
        if shutil.disk_usage(self.home).free < needed * 1e9:
            raise WhymapError(f"The engine needs {needed:.1f} GB in {self.home}: free some space.")
        folder = Path(tempfile.mkdtemp(prefix="e", dir=self.home))
        try:
            facts = self._build(folder, needed)
            previous = installed_python(self.home)
            (folder / POINTER).write_text(folder.name, "utf-8")
            (folder / POINTER).replace(self.home / POINTER)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        if previous:
            shutil.rmtree(previous.parents[2], ignore_errors=True)
        return facts

    def _build(self, folder: Path, gigabytes: float) -> dict[str, str]:
        self._progress(0.01, "Getting uv, the installer")
        uv, python = self._uv(folder), python_in(folder / "env")
        environment = {
            **clean_environment(),
            **self.network,
            "UV_SYSTEM_CERTS": "true",  # so that a company's proxy is trusted as Windows trusts it
            "UV_CACHE_DIR": str(folder / "cache"),
            "UV_PYTHON_INSTALL_DIR": str(folder / "python"),
        }
        self._progress(0.04, "Making the environment")
        host = host_python()
        # The Python inside a Windows or macOS QGIS needs QGIS's libraries, and goes when it does.
        usable = sys.platform == "linux" and host and (3, 11) <= sys.version_info < (3, 15)
        base = [str(host)] if usable else ["3.12", "--managed-python"]
        self._run([uv, "venv", str(folder / "env"), "--python", *base], environment)
        command = [uv, "pip", "install", "--python", str(python)]
        for name in ("engine", self.build, *self.extras):
            command += ["-r", str(REQUIREMENTS / f"{name}.txt")]
        free = shutil.disk_usage(folder).free

        def measure() -> None:
            written = max(free - shutil.disk_usage(folder).free, 0) / 1e9
            text = f"Installing packages: {written:.1f} of about {gigabytes:.1f} GB"
            self._progress(0.05 + 0.85 * min(written / gigabytes, 1), text)

        source = torch_source(self.build, sys.platform, environment)
        try:
            self._run(command + source, environment, measure)
        except WhymapError:
            # Many networks let only PyPI through. On Linux its PyTorch is larger, but does all.
            if not source or sys.platform != "linux":
                raise
            self.on_event({"log": "Trying PyPI's larger build of PyTorch instead."})
            gigabytes = sizes(["cuda", *self.extras])[1]
            self._run(command, environment, measure)
        for leftover in ("cache", "uv"):
            shutil.rmtree(folder / leftover, ignore_errors=True)
        self._progress(0.92, "Trying the engine")
        engine = Engine(str(python))
        try:
            return engine.run("diagnostics", {}, {}, self.on_event, self.is_cancelled, 0)
        finally:
            engine.stop()

    def _uv(self, folder: Path) -> str:
        host = host_python()
        if host is None:
            raise WhymapError(
                "QGIS's own Python was not found: install Whymap with pip, and name that "
                "environment's Python in the Processing settings."
            )
        # --target keeps pip away from QGIS's packages. QGIS's Python needs QGIS's variables.
        options = ["--only-binary", ":all:", "--no-cache-dir", "--target", str(folder / "uv")]
        pip = [str(host), "-m", "pip", "install", *options, "uv>=0.11"]
        self._run(pip, {**os.environ, **self.network})
        return str(next(p for p in (folder / "uv").glob("*/uv*") if p.name in ("uv", "uv.exe")))

    def _progress(self, share: float, text: str) -> None:
        self.on_event({"progress": share, "text": text})

    def _run(
        self,
        command: list[str],
        environment: Mapping[str, str],
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        child, last = Child(command, environment), deque[str](maxlen=3)

        def check() -> None:
            if self.is_cancelled():
                raise Cancelled
            tick()

        def on_line(stream: str, line: str) -> bool:
            last.append(line.strip())
            self.on_event({"log": line})
            return False

        try:
            child.follow(check, on_line)
        finally:
            child.kill()
        if child.process.returncode:
            said = " ".join(last)
            cure = "check the connection and QGIS's proxy (Settings > Options > Network)"
            if "No module named pip" in said:
                cure = "install the system's python3-pip package"
            raise WhymapError(f"The set-up failed, and nothing was changed ({said}): {cure}.")
