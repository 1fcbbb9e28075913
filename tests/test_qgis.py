"""The packaged plugin in real QGIS: through qgis_process, and in the desktop (tests/desktop)."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
import rasterio
from helpers import blob_detector, blobs
from qgis_profile import Profile, has_qgis
from scenes import DRONE, save, simulated_flood

import whymap

pytestmark = pytest.mark.skipif(not has_qgis(), reason="QGIS is not installed: run make qgis.")
PYTEST = ("pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments")


def test_the_desktop(model, chip, radar, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    for name in PYTEST:  # which is pure Python, so QGIS's interpreter can borrow it
        origin = Path(importlib.util.find_spec(name).origin)
        origin = origin.parent if origin.name == "__init__.py" else origin
        for path in [origin, *origin.parent.glob(f"{name}-*.dist-info")]:
            (tools / path.name).symlink_to(path)
    (files := tmp_path / "files").mkdir()
    (files / "chips").mkdir()
    for seed, scale in enumerate([1, np.nan, 1]):
        save(files / f"chips/chip{seed}.tif", simulated_flood(96, seed)[0] * scale, ["VV", "VH"])
    save(files / "scene.tif", simulated_flood(256)[0], ["VV", "VH"])
    save(files / "mosaic.tif", blobs((200, 260), [(40, 40), (100, 210)]), **DRONE)
    blob_detector(files)
    (files / "small.onnx").write_bytes(model.read_bytes())
    suite = Path(__file__).parent / "desktop"
    done = Profile(tmp_path / "qgis").desktop(
        suite / "run_inside.py", WHYMAP_SUITE=str(suite), WHYMAP_SUITE_FOLDER=str(tmp_path)
    )
    log = tmp_path / "log.txt"
    report = log.read_text() if log.exists() else ""
    assert done.returncode == 0 and " passed" in report, report + done.stderr


def test_qgis_process_gives_the_commands_result(model, chip, tmp_path):
    mask = save(tmp_path / "mask.tif", np.tri(96, dtype="uint8"))
    options = {"FILL": "shuffle", "SIZE": 24, "KEEP_REGION": "true", "AREA": mask, "MODEL": model}
    profile = Profile(tmp_path / "qgis")
    results = profile.run("occlusion", INPUT=chip, RELEVANCE=tmp_path / "r.tif", **options)
    same = whymap.occlusion(chip, model=model, fill="shuffle", size=24, keep_region=True, area=mask)
    with rasterio.open(results["RELEVANCE"]) as written:
        assert np.allclose(written.read(), same.read("relevance"), rtol=1e-4, atol=1e-7)
