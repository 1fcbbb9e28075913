"""Styles and stacks result layers as they load."""

from __future__ import annotations

from qgis.core import QgsMapLayer, QgsProcessingLayerPostProcessorInterface, QgsProject
from qgis.PyQt.QtCore import QTimer

_waiting: list[Presenter] = []  # QGIS owns them, but their Python halves must outlive the job
_heights: dict[str, int] = {}  # of the layers that are loading together


class Presenter(QgsProcessingLayerPostProcessorInterface):
    def __init__(self, height: int) -> None:
        super().__init__()
        self._height = height
        _waiting.append(self)

    def postProcessLayer(self, layer: QgsMapLayer, *_: object) -> None:
        layer.loadDefaultStyle()  # Processing ignores the style that lies beside a result
        layer.triggerRepaint()
        _waiting.remove(self)
        _heights[layer.id()] = self._height
        QTimer.singleShot(0, _restack)


def _restack() -> None:
    """QGIS before 3.44 ignores or reverses the order that it is asked for."""
    nodes = [
        n for n in QgsProject.instance().layerTreeRoot().findLayers() if n.layerId() in _heights
    ]
    wanted = sorted(nodes, key=lambda node: -_heights[node.layerId()])
    _heights.clear()
    if wanted != nodes and len({node.parent() for node in nodes}) == 1:
        group = nodes[0].parent()
        group.insertChildNodes(group.children().index(nodes[0]), [node.clone() for node in wanted])
        for node in nodes:
            group.removeChildNode(node)
