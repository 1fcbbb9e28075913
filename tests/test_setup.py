"""The launcher and the set-up, which need no QGIS. Packages come from wheels made here."""

import sys
import threading
import zipfile
from pathlib import Path

import pytest
import uv

from whymap.errors import WhymapError
from whymap.plugin import installer, launcher
from whymap.plugin.children import Cancelled, clean_environment
from whymap.plugin.pythons import host_python

LAYOUTS = {
    "Windows installer": (
        "win32",
        "bin/qgis-ltr-bin.exe",
        "apps/Python312",
        "apps/Python312/python.exe",
    ),
    "OSGeo4W": ("win32", "bin/qgis-bin.exe", "apps/Python39", "bin/python3.exe"),
    "conda on Windows": ("win32", "Library/bin/qgis.exe", ".", "python.exe"),
    "older macOS": (
        "darwin",
        "Contents/MacOS/QGIS",
        "Contents/MacOS",
        "Contents/MacOS/bin/python3",
    ),
    "newer macOS": (
        "darwin",
        "Contents/MacOS/QGIS",
        "Contents/Frameworks",
        "Contents/MacOS/python",
    ),
    "conda on macOS": ("darwin", "QGIS.app/Contents/MacOS/QGIS", ".", "bin/python3.12"),
    "Debian": ("linux", "bin/qgis.bin", ".", "bin/python3.12"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_qgis_own_python_is_found(tmp_path, layout):
    platform, executable, prefix, python = LAYOUTS[layout]
    arguments = platform, str(tmp_path / executable), str(tmp_path / prefix), (3, 12)
    for name, expected in ((executable, None), (python, tmp_path / python)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
        assert host_python(*arguments) == expected


def test_the_engine_gets_none_of_qgis_variables():
    names = ["PYTHONPATH", "PYTHONHOME", "PROJ_LIB", "PROJ_DATA", "GDAL_DATA", "GDAL_DRIVER_PATH"]
    cleaned = clean_environment(dict.fromkeys([*names, "PATH"], "x"))
    assert "PATH" in cleaned and not cleaned.keys() & set(names)


def test_pytorch_comes_in_the_build_that_was_chosen():
    assert installer.torch_source("cpu", "linux", {}) == ["--torch-backend", "cpu"]
    assert installer.torch_source("cuda", "win32", {}) == ["--torch-backend", "auto"]
    assert installer.torch_source("cpu", "darwin", {}) == []


def wheel(folder, name, files):
    with zipfile.ZipFile(folder / f"{name}-1.0-py3-none-any.whl", "w") as archive:
        info = f"{name}-1.0.dist-info"
        archive.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{info}/RECORD", "")
        for path, text in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, text)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Real pip and uv, offline, with one small package in place of the engine's many."""
    wheel(
        tmp_path, "uv", {"uv-1.0.data/scripts/uv": f'#!/bin/sh\nexec "{uv.find_uv_bin()}" "$@"\n'}
    )
    wheel(tmp_path, "small", {"small.py": "FACT = 'works'"})
    (tmp_path / "engine.txt").write_text("small")
    (tmp_path / "cpu.txt").write_text(f"--no-index\n--find-links {tmp_path}")
    (tmp_path / "cluster.txt").write_text("absent")
    answer = "import json, small; input(); print(json.dumps({'result': {'small': small.FACT}}))"
    (tmp_path / "main.py").write_text(answer)
    monkeypatch.setattr(installer, "REQUIREMENTS", tmp_path)
    monkeypatch.setattr(launcher, "MAIN", tmp_path / "main.py")
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "UV_OFFLINE": "1"}

    def run(extras=(), stop_at=None):
        stop = threading.Event()

        def watch(event):
            if stop_at and stop_at in event.get("text", ""):
                stop.set()

        home = tmp_path / "home"
        return installer.Installer(home, "cpu", list(extras), watch, stop.is_set, offline).install()

    return run


def test_a_failed_or_cancelled_set_up_leaves_the_working_one(install, tmp_path):
    home = tmp_path / "home"
    assert installer.installed_python(home) is None
    assert install() == {"small": "works"}
    first, before = installer.installed_python(home), set(home.iterdir())
    with pytest.raises(WhymapError, match="nothing was changed"):
        install(["cluster"])
    with pytest.raises(Cancelled):
        install(stop_at="Installing")
    assert installer.installed_python(home) == first and set(home.iterdir()) == before
    install()
    assert installer.installed_python(home) != first and not first.exists()


def test_an_engine_that_ignores_cancel_is_killed_and_its_files_removed(tmp_path, monkeypatch):
    (tmp_path / "main.py").write_text(
        "import json, os, time\n"
        f"os.mkdir({str(tmp_path)!r} + '/.whymap-' + json.loads(input())['token'])\n"
        "print(json.dumps({'log': 'busy'}), flush=True)\n"
        "time.sleep(600)"
    )
    monkeypatch.setattr(launcher, "MAIN", tmp_path / "main.py")
    engine, events = launcher.Engine(sys.executable), []
    with pytest.raises(Cancelled):
        engine.run(
            "predict", {}, {"run": str(tmp_path / "run.json")}, events.append, lambda: bool(events)
        )
    assert not engine.alive and [path.name for path in tmp_path.iterdir()] == ["main.py"]


def test_a_broken_engine_says_why(tmp_path, monkeypatch):
    with pytest.raises(WhymapError, match="cannot be started"):
        launcher.Engine(str(Path("no") / "python"))
    (tmp_path / "main.py").write_text("import absent")
    monkeypatch.setattr(launcher, "MAIN", tmp_path / "main.py")
    with pytest.raises(WhymapError, match="No module named 'absent'"):
        launcher.Engine(sys.executable).run("predict", {}, {}, print, lambda: False)
