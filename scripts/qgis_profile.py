"""A QGIS profile of its own with the packaged plugin in it, for the demo, tests and benchmarks."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

from package import ROOT, build

WITH_QGIS = str(ROOT / "scripts" / "with-qgis")
SETTINGS = """[PythonPlugins]
whymap=true
processing=true
[plugins]
checkOnStart=false
[app]
plugin-manager\\automatically-check-for-updates=false
[core]
NewsFeed\\httpsfeedqgisorg\\disabled=true
[qgis]
checkVersion=false
"""


def has_qgis() -> bool:
    return not subprocess.run([WITH_QGIS, "which", "qgis_process"], capture_output=True).returncode


class Profile:
    def __init__(self, folder: Path) -> None:
        self.folder, home = folder, folder / "profiles" / "default"
        (home / "QGIS").mkdir(parents=True, exist_ok=True)
        for name in ("QGIS3.ini", "QGIS4.ini"):
            (home / "QGIS" / name).write_text(SETTINGS)
        with zipfile.ZipFile(build(folder)) as archive:
            archive.extractall(home / "python" / "plugins")
        self.environment = {
            **os.environ,
            "QGIS_CUSTOM_CONFIG_PATH": str(folder),
            "QT_QPA_PLATFORM": "offscreen",
            "WHYMAP_PYTHON": sys.executable,
        }

    def start(self, *command: str, **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [WITH_QGIS, *command],
            env={**self.environment, **variables},
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=3600,
        )

    def run(self, algorithm: str, **parameters: Any) -> dict[str, Any]:
        """An algorithm's results, through qgis_process."""
        values = [f"{name}={value}" for name, value in parameters.items()]
        done = self.start("qgis_process", "--json", "run", f"whymap:{algorithm}", "--", *values)
        if done.returncode or '"results"' not in done.stdout:
            raise RuntimeError(done.stdout + done.stderr)
        return dict(json.loads(done.stdout[done.stdout.index("{") :])["results"])

    def desktop(self, script: Path, **variables: str) -> subprocess.CompletedProcess[str]:
        """Run a script in the QGIS desktop. The script must end the process."""
        options = ["--nologo", "--noversioncheck", "--profiles-path", str(self.folder)]
        command = ["qgis", *options, "--code", str(script)]
        # Older versions crash off screen, so any display is better. All insist on the variable.
        if shutil.which("xvfb-run") and shutil.which("xauth"):
            return self.start("xvfb-run", "-a", *command, QT_QPA_PLATFORM="xcb", **variables)
        screen = {"QT_QPA_PLATFORM": "xcb"} if os.environ.get("DISPLAY") else {"DISPLAY": "none"}
        return self.start(*command, **screen, **variables)
