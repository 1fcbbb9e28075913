"""The panel of "Explain here": its settings, the legend and the strongest regions."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsMapLayerProxyModel, QgsRasterLayer
from qgis.gui import QgsDockWidget, QgsMapLayerComboBox, QgsSpinBox
from qgis.PyQt import QtWidgets as widgets
from qgis.PyQt.QtCore import Qt
from qgis.PyQt.QtGui import QColor, QIcon, QPixmap

from ..catalog.common import FILLS
from .assets import tr
from .model_picker import ModelPicker


class Panel(QgsDockWidget):
    def __init__(self, parent: widgets.QWidget) -> None:
        super().__init__(tr("Explain here"), parent)
        self.setObjectName("WhymapExplainHere")
        self.raster, self.model = QgsMapLayerComboBox(), ModelPicker()
        self.raster.setFilters(QgsMapLayerProxyModel.Filter.RasterLayer)
        self.fill, self.patch_size = widgets.QComboBox(), QgsSpinBox()
        self.fill.addItems([fill for fill in FILLS if fill != "constant"])
        self.patch_size.setRange(0, 256)
        self.patch_size.setSingleStep(8)
        self.patch_size.setSuffix(" px")
        self.patch_size.setClearValue(0, tr("automatic"))
        self.patch_size.setKeyboardTracking(False)
        self.opacity = widgets.QSlider(Qt.Orientation.Horizontal)
        self.opacity.setRange(0, 100)
        self.opacity.setValue(100)
        self.status, self.progress = widgets.QLabel(), widgets.QProgressBar()
        self.status.setWordWrap(True)
        self.status.setTextFormat(Qt.TextFormat.PlainText)
        self.progress.setTextVisible(False)
        self.progress.setFixedHeight(6)
        self.legend, self.strongest = widgets.QListWidget(), widgets.QListWidget()
        self.legend.setSelectionMode(widgets.QAbstractItemView.SelectionMode.NoSelection)
        self.legend.setFixedHeight(6 * self.fontMetrics().height() + 8)
        self.strongest.setToolTip(tr("Click a region to flash it on the map."))
        self.keep = widgets.QPushButton(tr("Keep as layer"))
        self.keep.setEnabled(False)
        self.setWidget(widgets.QWidget())
        form = widgets.QFormLayout(self.widget())
        form.addRow(tr("Raster"), self.raster)
        form.addRow(tr("Model"), self.model)
        form.addRow(tr("Fill"), self.fill)
        form.addRow(tr("Patch size"), self.patch_size)
        form.addRow(tr("Opacity"), self.opacity)
        heading = widgets.QLabel(tr("Strongest regions"))
        for widget in (self.progress, self.status, self.legend, heading, self.strongest, self.keep):
            form.addRow(widget)

    def say(self, text: str, progress: float = 0) -> None:
        self.status.setText(text)
        self.progress.setValue(round(100 * progress))

    def show_result(self, layer: QgsRasterLayer | None, regions: list[dict[str, Any]]) -> None:
        self.legend.clear()
        self.strongest.clear()
        self.keep.setEnabled(layer is not None)
        stops = layer.renderer().legendSymbologyItems() if layer else []
        for text, colour in reversed(stops):
            widgets.QListWidgetItem(_swatch(colour), text, self.legend)
        for region in regions if stops else []:
            supports = region["relevance"] > 0
            text = tr("{:+.2g} evidence") if supports else tr("{:+.2g} counter-evidence")
            text = text.format(region["relevance"])
            if "effect_m2" in region:
                text += f" ({abs(region['effect_m2']):,.0f} m²)"
            widgets.QListWidgetItem(_swatch(stops[-1 if supports else 0][1]), text, self.strongest)


def _swatch(colour: QColor) -> QIcon:
    pixmap = QPixmap(14, 14)
    pixmap.fill(QColor(colour.rgb()))
    return QIcon(pixmap)
