"""The zip, the wheel, the manual's reference, and what each half of the code may import."""

import ast
import re
import subprocess
import sys
import zipfile

import package
import pytest
import reference
from package import ROOT

import whymap

QGIS_SIDE = [
    path for name in ("catalog", "plugin", "processing") for path in ROOT.glob(f"{name}/*.py")
]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return zipfile.ZipFile(package.build(tmp_path_factory.mktemp("dist")))


def test_the_zip_meets_the_plugin_rules(archive):
    names = set(archive.namelist())
    assert {
        f"whymap/{n}" for n in ("LICENSE", "metadata.txt", "resources/weights/seals.onnx")
    } <= names
    assert not [
        name for name in names if re.search(r"/\.|__pycache__|\.(pyc|so|exe)$|/tests/", name)
    ]
    assert not [entry for entry in archive.infolist() if entry.external_attr >> 16 & 0o111]
    assert package.metadata()["version"] == whymap.__version__


def test_the_installed_command_works_outside_the_checkout(archive, chip, tmp_path):
    archive.extractall(tmp_path)
    (tmp_path / "whymap/pyproject.toml").write_bytes((ROOT / "pyproject.toml").read_bytes())
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path / "site", tmp_path / "whymap"], check=True)
    installed = {p.relative_to(tmp_path / "site") for p in tmp_path.glob("site/whymap/**/*.py")}
    needed = (p for part in ("engine", "models") for p in tmp_path.glob(f"whymap/{part}/**/*.py"))
    assert {path.relative_to(tmp_path) for path in needed} <= installed
    command = [tmp_path / "site/bin/whymap", "predict", chip, "--out", tmp_path / "out"]
    subprocess.run(command, check=True, cwd="/", env={"PYTHONPATH": tmp_path / "site"})
    assert (tmp_path / "out/classes.qml").exists()


def test_the_reference_is_current():
    assert (ROOT / "docs/reference.md").read_text("utf-8") == reference.reference(), (
        "make reference"
    )


def test_the_qgis_side_is_python_3_9_with_the_standard_library():
    for path in QGIS_SIDE:
        for node in ast.walk(ast.parse(path.read_text("utf-8"), feature_version=(3, 9))):
            if isinstance(node, ast.Import) or (
                isinstance(node, ast.ImportFrom) and not node.level
            ):
                top = (getattr(node, "module", None) or node.names[0].name).split(".")[0]
                assert top in {*sys.stdlib_module_names, "qgis", "processing"}, path


def test_the_methods_need_no_map_library():
    modules = "import whymap.engine.methods.effects, whymap.engine.methods.deletion, sys"
    code = f"{modules}; sys.exit(bool({{'rasterio', 'qgis', 'pyogrio'}} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], cwd="/").returncode == 0
