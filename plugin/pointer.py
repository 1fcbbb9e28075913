"""The map tool: a click gives a point, and a drag gives the area drawn."""

from __future__ import annotations

from qgis.core import QgsGeometry, QgsWkbTypes
from qgis.gui import QgsMapCanvas, QgsMapMouseEvent, QgsMapTool, QgsRubberBand
from qgis.PyQt.QtCore import QPoint, Qt, pyqtSignal
from qgis.PyQt.QtGui import QColor

DRAG_PIXELS = 8


class Pointer(QgsMapTool):
    picked = pyqtSignal(QgsGeometry)

    def __init__(self, canvas: QgsMapCanvas) -> None:
        super().__init__(canvas)
        self.setCursor(Qt.CursorShape.CrossCursor)
        self._trail: list[QPoint] = []
        self.outline = QgsRubberBand(canvas, QgsWkbTypes.GeometryType.PolygonGeometry)
        self.outline.setStrokeColor(QColor("#00e0ff"))
        self.outline.setWidth(2)

    def canvasPressEvent(self, event: QgsMapMouseEvent) -> None:
        self._trail = [event.pixelPoint()] if event.button() == Qt.MouseButton.LeftButton else []

    def canvasMoveEvent(self, event: QgsMapMouseEvent) -> None:
        if self._trail:
            self._trail.append(event.pixelPoint())
            self.outline.setToGeometry(self._shape(), None)

    def canvasReleaseEvent(self, event: QgsMapMouseEvent) -> None:
        if self._trail:
            self._trail.append(event.pixelPoint())
            shape, self._trail = self._shape(), []
            self.outline.setToGeometry(shape, None)
            self.picked.emit(shape)

    def _shape(self) -> QgsGeometry:
        points = [self.toMapCoordinates(point) for point in self._trail]
        if max((point - self._trail[0]).manhattanLength() for point in self._trail) < DRAG_PIXELS:
            return QgsGeometry.fromPointXY(points[0])
        drawn = QgsGeometry.fromPolygonXY([[*points, points[0]]])
        box = drawn.boundingBox()
        # A straight drag encloses nothing, and is meant as the diagonal of a rectangle.
        return drawn if drawn.area() > 0.2 * box.area() else QgsGeometry.fromRect(box)
