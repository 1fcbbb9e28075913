import os
import sys
from pathlib import Path

import pytest
from qgis.core import QgsProject, QgsRasterLayer


@pytest.fixture(autouse=True)
def fresh_project(monkeypatch):
    """An error in a slot would otherwise open a dialog and pass unseen."""
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda kind, error, trace: errors.append(error))
    yield
    QgsProject.instance().clear()
    if errors:
        raise errors[0]


@pytest.fixture
def files():
    return Path(os.environ["WHYMAP_SUITE_FOLDER"]) / "files"


@pytest.fixture
def scene(files):
    layer = QgsProject.instance().addMapLayer(QgsRasterLayer(str(files / "scene.tif"), "Scene"))
    QgsProject.instance().setCrs(layer.crs())
    return layer


@pytest.fixture
def flood(files, scene):
    return {"INPUT": scene, "MODEL": str(files / "small.onnx")}
