"""A raster drawn over the map without being part of the project."""

from __future__ import annotations

from qgis.core import QgsMapRendererSequentialJob, QgsMapSettings, QgsRasterLayer
from qgis.gui import QgsMapCanvas, QgsMapCanvasItem
from qgis.PyQt.QtGui import QColor, QImage, QPainter


class Overlay(QgsMapCanvasItem):
    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__(canvas)
        self._canvas, self._image = canvas, QImage()
        self.layer: QgsRasterLayer | None = None
        self.setZValue(-1)  # over the map and under rubber bands

    def show_layer(self, layer: QgsRasterLayer | None) -> None:
        self.layer = layer
        self.updatePosition()

    def updatePosition(self) -> None:
        """The canvas calls this when its view changes. The layer is small, so it draws at once."""
        self.prepareGeometryChange()
        self._image = QImage()
        if self.layer:
            view = QgsMapSettings(self._canvas.mapSettings())
            view.setLayers([self.layer])
            view.setBackgroundColor(QColor(0, 0, 0, 0))
            job = QgsMapRendererSequentialJob(view)
            job.start()
            job.waitForFinished()
            self._image = job.renderedImage()
        self.update()

    def boundingRect(self) -> object:
        return self._canvas.sceneRect()

    def paint(self, painter: QPainter, *_: object) -> None:
        painter.drawImage(0, 0, self._image)
