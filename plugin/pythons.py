"""Finds the interpreter that QGIS embeds. On Windows and macOS, sys.executable is QGIS itself."""

from __future__ import annotations

import sys
from pathlib import Path


def host_python(
    platform: str = sys.platform,
    executable: str = sys.executable,
    prefix: str = sys.prefix,
    version: tuple[int, int] = sys.version_info[:2],
) -> Path | None:
    root, beside, exact = Path(prefix), Path(executable).parent, "python{}.{}".format(*version)
    if platform == "win32":
        # OSGeo4W and the standalone installer (apps/Python312), or conda; then OSGeo4W's bin.
        candidates = [root / "python.exe", root / "python3.exe", beside / "python3.exe"]
    else:
        candidates = [root / "bin" / exact, root / "bin" / "python3"]
    if platform == "darwin":
        # In Contents/MacOS, newer bundles have a wrapper that sets PYTHONHOME; older ones a bin.
        bundled = [beside / "python", beside / "bin" / "python3", beside / exact]
        candidates = bundled + candidates
    return next((path for path in candidates if path.is_file()), None)


def python_in(environment: Path, platform: str = sys.platform) -> Path:
    return environment / ("Scripts/python.exe" if platform == "win32" else "bin/python")
