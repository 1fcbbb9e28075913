"""The model picker in Processing's dialogs. Processing imports this by name when one opens."""

from __future__ import annotations

from typing import Any

from processing.gui.wrappers import DIALOG_MODELER, WidgetWrapper
from qgis.core import (
    QgsProcessingModelChildParameterSource,
    QgsProcessingOutputFile,
    QgsProcessingParameterFile,
    QgsProcessingParameterString,
)

from .model_picker import ModelPicker


class ModelWrapper(WidgetWrapper):
    def createWidget(self) -> ModelPicker:
        picker = ModelPicker()
        picker.box.currentTextChanged.connect(lambda _: self.widgetValueHasChanged.emit(self))
        self._sources: dict[str, Any] = {}  # in the model designer: its inputs and earlier outputs
        if self.dialogType == DIALOG_MODELER:
            inputs = [QgsProcessingParameterString, QgsProcessingParameterFile]
            for source in self.dialog.getAvailableValuesOfType(inputs, [QgsProcessingOutputFile]):
                self._sources[self.dialog.resolveValueDescription(source)] = source
            picker.box.addItems(self._sources)
        return picker

    def setValue(self, value: Any) -> None:
        value = value[0] if isinstance(value, list) and value else value
        if isinstance(value, QgsProcessingModelChildParameterSource):
            value = value.staticValue() or self.dialog.resolveValueDescription(value)
        if value:
            self.widget.box.setCurrentText(str(value))

    def value(self) -> Any:
        return self._sources.get(self.widget.model(), self.widget.model())
