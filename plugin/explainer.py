"""Ties the map tool, its panel and a warm engine together."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsCoordinateTransform,
    QgsFeature,
    QgsGeometry,
    QgsPointXY,
    QgsProcessingUtils,
    QgsProject,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtWidgets import QAction

from ..errors import WhymapError
from ..processing import sources
from . import settings
from .assets import tr
from .background import Background
from .launcher import ENGINES, Event
from .overlay import Overlay
from .panel import Panel
from .pointer import Pointer

VIEW_PIXELS, DETECTOR_VIEW_PIXELS = 384, 640  # the least that a model sees around a click
CONTEXT_PIXELS = 128
PATIENCE_SECONDS = 10  # a cancelled job is waited for, because a new engine would take as long


class Explainer:
    def __init__(self, iface: Any, action: QAction) -> None:
        self._iface, self._canvas = iface, iface.mapCanvas()
        self.panel = panel = Panel(iface.mainWindow())
        self.pointer, self.overlay = Pointer(self._canvas), Overlay(self._canvas)
        self._work = Background(self._show_event, panel.say)
        self._shape: QgsGeometry | None = None
        self._regions: list[dict[str, Any]] = []
        self._detectors = {"seals"}
        self.pointer.setAction(action)
        self.pointer.picked.connect(self.explain)
        iface.addDockWidget(Qt.DockWidgetArea.RightDockWidgetArea, panel)
        panel.fill.currentIndexChanged.connect(self._again)
        panel.patch_size.valueChanged.connect(self._again)
        panel.model.box.activated.connect(self._prepare)
        panel.raster.activated.connect(self._suggest_model)
        panel.opacity.valueChanged.connect(lambda value: self.overlay.setOpacity(value / 100))
        panel.strongest.currentRowChanged.connect(self._flash)
        panel.keep.clicked.connect(self.keep)
        panel.closed.connect(self._dismiss)
        QgsProject.instance().cleared.connect(self._clear)

    def activate(self) -> None:
        active = self._iface.activeLayer()
        layers = [active, *self._canvas.layers()]
        scenes = (layer for layer in layers if sources.is_scene(layer))
        if self._shape is None and (scene := next(scenes, None)):
            self.panel.raster.setLayer(scene)
            self._suggest_model()
        self.panel.setUserVisible(True)
        self._canvas.setMapTool(self.pointer)

    def _suggest_model(self) -> None:
        layer, picker = self.panel.raster.currentLayer(), self.panel.model
        if layer and picker.box.findText(picker.model()) in (0, 1):
            colour = layer.bandCount() >= 3 and layer.dataProvider().dataTypeSize(1) <= 2
            picker.box.setCurrentText("seals" if colour else "flood")
        self._prepare()

    def _prepare(self) -> None:
        """Start the engine and load the model while the user is still aiming."""
        self._clear()
        options = {"model": self.panel.model.model()}

        def remember(result: Event) -> None:
            if result["record"]["model"]["task"] == "detection":
                self._detectors.add(options["model"])

        self._start("inspect", lambda: options, {}, remember)

    def _clear(self) -> None:
        self._work.cancel()
        self._shape = None
        self.pointer.outline.reset()
        self._show(None, [])
        self.panel.say(tr("Click a water body or an animal, or drag around an area."))

    def _again(self) -> None:
        if self._shape:
            self.explain(self._shape)

    def explain(self, shape: QgsGeometry) -> None:
        """`shape` is in the map's CRS."""
        self._shape, layer, panel = QgsGeometry(shape), self.panel.raster.currentLayer(), self.panel
        if layer is None:
            panel.say(tr("Add a raster to the project first."))
            return
        shape, project = QgsGeometry(shape), QgsProject.instance()
        shape.transform(QgsCoordinateTransform(project.crs(), layer.crs(), project))
        if not shape.intersects(layer.extent()):
            panel.say(tr("That is outside {}.").format(layer.name()))
            return
        folder = Path(tempfile.mkdtemp(dir=QgsProcessingUtils.tempFolder()))
        view = DETECTOR_VIEW_PIXELS if panel.model.model() in self._detectors else VIEW_PIXELS
        extent = _surroundings(shape.boundingBox(), layer, view)
        raster = sources.raster_source(layer, extent)
        options = {
            "model": panel.model.model(),
            "area": _as_file(shape, layer),
            "extent": sources.corners(extent),
            "fill": panel.fill.currentText(),
            "size": panel.patch_size.value() or None,
            "repeats": 2,
            "mode": "fast",
        }
        panel.say(tr("Explaining…"))
        outputs = {"relevance": str(folder / "relevance.tif")}
        self._start("occlusion", lambda: {**options, "input": raster()}, outputs, self._finish)

    def _start(
        self,
        algorithm: str,
        options: Callable[[], dict[str, Any]],
        outputs: dict[str, str],
        on_done: Callable[[Event], None],
    ) -> None:
        def work(on_event: Callable[[Event], None], is_cancelled: Callable[[], bool]) -> Event:
            with ENGINES.borrow(settings.engine_python()) as engine:
                return engine.run(
                    algorithm, options(), outputs, on_event, is_cancelled, PATIENCE_SECONDS
                )

        self._work.start(work, on_done)

    def _show_event(self, event: Event) -> None:
        if "progress" in event:
            self.panel.say(event["text"], event["progress"])

    def _finish(self, result: Event) -> None:
        record, regions = result["record"], result["record"]["strongest"]
        self._show(QgsRasterLayer(result["files"]["relevance"]) if regions else None, regions)
        self.panel.say(record["message"])

    def _show(self, layer: QgsRasterLayer | None, regions: list[dict[str, Any]]) -> None:
        self._regions = regions
        self.overlay.show_layer(layer)
        self.panel.show_result(layer, regions)

    def _flash(self, row: int) -> None:
        if row >= 0 and self.overlay.layer:
            ring = [QgsPointXY(*corner) for corner in self._regions[row]["corners"]]
            shape = QgsGeometry.fromPolygonXY([[*ring, ring[0]]])
            self._canvas.flashGeometries([shape], self.overlay.layer.crs())

    def keep(self) -> None:
        """A copy beside the project, if it has been saved; else a temporary layer."""
        if self.overlay.layer is None:
            return
        project, path = QgsProject.instance(), Path(self.overlay.layer.source())
        if project.absolutePath() and os.access(project.absolutePath(), os.W_OK):
            home = Path(project.absolutePath()) / "whymap" / path.parent.name
            try:
                path = Path(shutil.copytree(path.parent, home)) / path.name
            except OSError as error:
                self.panel.say(tr("The layer cannot be kept: {}").format(error))
                return
        layer = QgsRasterLayer(
            str(path), tr("Relevance ({})").format(self.panel.fill.currentText())
        )
        layer.setOpacity(self.overlay.opacity())
        project.addMapLayer(layer, False)
        project.layerTreeRoot().insertLayer(0, layer)
        self._clear()
        self.panel.say(tr("Kept as {}.").format(path))

    def _dismiss(self) -> None:
        self._clear()
        self._canvas.unsetMapTool(self.pointer)

    def shut_down(self) -> None:
        self._dismiss()
        self._work.close()
        QgsProject.instance().cleared.disconnect(self._clear)
        for item in (self.overlay, self.pointer.outline):
            self._canvas.scene().removeItem(item)
        self._iface.removeDockWidget(self.panel)
        self.panel.deleteLater()


def _surroundings(box: QgsRectangle, layer: QgsRasterLayer, view: int) -> QgsRectangle:
    """What the model sees: the shape with some context, moved inwards at the raster's edges."""
    bounds, spans = sources.corners(layer.extent()), []
    pixel = sources.pixel_size(layer, box)
    for axis in (0, 1):
        low, high = sources.corners(box)[axis::2]
        size = max(high - low + 2 * CONTEXT_PIXELS * pixel[axis], view * pixel[axis])
        start = max(min((low + high - size) / 2, bounds[axis + 2] - size), bounds[axis])
        start -= (start - bounds[axis]) % pixel[axis]
        spans.append((start, start + size))
    return QgsRectangle(spans[0][0], spans[1][0], spans[0][1], spans[1][1])


def _as_file(shape: QgsGeometry, raster: QgsRasterLayer) -> str:
    area, feature = (
        QgsVectorLayer("Polygon" if shape.area() else "Point", "", "memory"),
        QgsFeature(),
    )
    area.setCrs(raster.crs())
    feature.setGeometry(shape)
    if not area.dataProvider().addFeature(feature):
        raise WhymapError(tr("That shape cannot be used: draw it again."))
    return sources.shapes_file(area)
