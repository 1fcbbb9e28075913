"""A box that lists the bundled models and browses for others."""

from __future__ import annotations

from qgis.PyQt import QtWidgets as widgets

from ..catalog.common import BUNDLED_MODELS
from .assets import tr


class ModelPicker(widgets.QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.box, browse = widgets.QComboBox(), widgets.QToolButton()
        self.box.setEditable(True)
        self.box.addItems(BUNDLED_MODELS)
        browse.setText("…")
        browse.setToolTip(tr("Choose a model file"))
        browse.clicked.connect(self._browse)
        layout = widgets.QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.box, 1)
        layout.addWidget(browse)

    def model(self) -> str:
        return str(self.box.currentText()).strip()

    def _browse(self) -> None:
        kinds = tr("Models (*.onnx *.pt2 *.pt *.torchscript);;All files (*)")
        path, _ = widgets.QFileDialog.getOpenFileName(self, tr("Choose a model file"), "", kinds)
        if path:
            self.box.setCurrentText(path)
