import json
import sys

import numpy as np
import pytest
from driving import layers_from_the_top, pixels, wait_until
from qgis import core, utils
from qgis.PyQt.QtCore import QPoint, Qt
from qgis.PyQt.QtTest import QTest

from whymap.plugin import settings


@pytest.fixture
def explainer(files, scene):
    canvas, plugin = utils.iface.mapCanvas(), utils.plugins["whymap"]
    wait_until(canvas.layers)
    canvas.setExtent(scene.extent())
    plugin.explain_action.trigger()
    plugin.explainer.panel.model.box.setCurrentText(str(files / "small.onnx"))
    yield plugin.explainer
    plugin.explainer.panel.close()


def on_screen(row, column):
    to_pixel = utils.iface.mapCanvas().getCoordinateTransform().transform
    point = to_pixel(500_005 + 10 * column, 4_999_995 - 10 * row)
    return QPoint(round(point.x()), round(point.y()))


def drag(start, end):
    view = utils.iface.mapCanvas().viewport()
    QTest.mousePress(view, Qt.MouseButton.LeftButton, pos=on_screen(*start))
    QTest.mouseRelease(view, Qt.MouseButton.LeftButton, pos=on_screen(*end))


def test_a_click_on_water_gives_an_overlay_that_can_be_kept(explainer):
    drag((128, 15), (128, 15))
    drag((96, 0 + 3), (96, 0 + 3))  # on the river; this replaces the first
    wait_until(lambda: explainer.overlay.layer)
    assert explainer.panel.legend.count() == 5 and explainer.panel.strongest.count() == 8
    assert [layer.name() for layer in layers_from_the_top()] == ["Scene"]
    explainer.panel.keep.click()
    kept = layers_from_the_top()[0]
    assert kept.name() == "Relevance (class-mean)" and np.nanmax(abs(pixels(kept.source()))) > 0
    assert explainer.overlay.layer is None


def test_a_drawn_area_and_a_change_of_fill(explainer):
    drag((100, 100), (140, 150))
    wait_until(lambda: explainer.overlay.layer)
    first = explainer.overlay.layer
    explainer.panel.fill.setCurrentText("minimum")
    wait_until(lambda: explainer.overlay.layer is not first)
    relevance = pixels(explainer.overlay.layer.source())
    assert relevance[100:140, 100:150].any() and not relevance[200:].any()
    assert json.dumps("minimum") in explainer.overlay.layer.dataProvider().htmlMetadata()
    explainer.panel.fill.setCurrentIndex(0)


def test_a_click_beside_the_raster_says_so(explainer):
    explainer.explain(core.QgsGeometry.fromPointXY(core.QgsPointXY(0, 0)))
    assert explainer.panel.status.text() == "That is outside Scene."


def test_diagnostics():
    plugin = utils.plugins["whymap"]
    plugin.show_setup()
    wait_until(plugin.dialog.facts.topLevelItemCount)
    rows = map(plugin.dialog.facts.topLevelItem, range(plugin.dialog.facts.topLevelItemCount()))
    assert {"torch", "GPU", "QGIS"} <= {row.text(0) for row in rows}
    plugin.dialog.close()


def test_without_an_engine_the_way_to_get_one_is_named(monkeypatch):
    monkeypatch.delenv("WHYMAP_PYTHON")
    able, reason = (
        core.QgsApplication.processingRegistry().algorithmById("whymap:detect").canExecute()
    )
    assert not able and "Set up" in reason


def test_the_proxy_is_passed_on():
    values = {"Enabled": True, "Type": "HttpProxy", "Host": "127.0.0.1", "Port": 3128}
    values |= {"User": "ann", "Password": "p@ss"}
    manager, stored = core.QgsNetworkAccessManager.instance(), core.QgsSettings()
    for key, value in values.items():
        stored.setValue(f"proxy/proxy{key}", value)
    manager.setupDefaultProxyAndCache()
    assert settings.proxy_variables()["HTTPS_PROXY"] == "http://ann:p%40ss@127.0.0.1:3128"
    stored.remove("proxy")
    manager.setupDefaultProxyAndCache()
    assert not settings.proxy_variables()


def test_the_engines_libraries_stay_out_of_qgis():
    assert not {"torch", "rasterio", "onnxruntime", "whymap.engine"} & sys.modules.keys()
