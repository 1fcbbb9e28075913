import os

os.environ.setdefault("OMP_NUM_THREADS", "1")  # the tests run side by side

import pytest
from helpers import small_unet, to_onnx
from hypothesis import settings
from scenes import DATA, save, simulated_flood

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
collect_ignore = ["desktop"]  # test_qgis.py runs these inside QGIS


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WHYMAP_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip(f"The real data is not at {DATA}: set WHYMAP_TEST_DATA.")
    return DATA


@pytest.fixture(scope="session")
def radar():
    return simulated_flood(96)[0]


@pytest.fixture(scope="session")
def chip(radar, tmp_path_factory):
    return save(tmp_path_factory.mktemp("chip") / "chip.tif", radar, ["VV", "VH"])


@pytest.fixture(scope="session")
def net():
    return small_unet()


@pytest.fixture(scope="session")
def model(net, tmp_path_factory):
    card = {"bands": ["VV", "VH"], "units": "db", "classes": ["dry", "water"]}
    return to_onnx(net, tmp_path_factory.mktemp("model") / "small.onnx", card=card)
