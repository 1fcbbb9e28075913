"""A job of the engine as a Processing algorithm."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingOutputNumber,
    QgsProcessingOutputString,
    QgsProcessingUtils,
    QgsRasterBlockFeedback,
)

from ..catalog.declarations import Output
from ..errors import OutputError, WhymapError
from ..plugin import settings
from ..plugin.assets import tr
from ..plugin.children import Cancelled
from ..plugin.launcher import ENGINES
from .base import WhymapAlgorithm, plain_errors, relay_to
from .parameters import destination
from .presenter import Presenter
from .values import Values, resolved

Parameters = dict[str, Any]


class JobAlgorithm(WhymapAlgorithm):
    def initAlgorithm(self, configuration: object = None) -> None:
        super().initAlgorithm()
        for output in self.declared.outputs:
            self.addParameter(destination(output))
        for name, label in self.declared.results:
            self.addOutput(QgsProcessingOutputNumber(name.upper(), tr(label)))
        self.addOutput(QgsProcessingOutputString("MESSAGE", tr("Conclusion")))

    def canExecute(self) -> tuple[bool, str]:
        try:
            settings.engine_python()
        except WhymapError as error:
            return False, str(error)
        return True, ""

    def checkParameterValues(
        self, parameters: Parameters, context: QgsProcessingContext
    ) -> tuple[bool, str]:
        """As on the command line, a folder may stand for rasters, and a mask file for an area."""
        checked = dict(parameters)
        for parameter in self.declared.parameters:
            value = checked.get(parameter.name.upper())
            paths = value if isinstance(value, list) else [value]
            lenient = parameter.folders or parameter.name == "area"
            if lenient and all(isinstance(path, str) and os.path.exists(path) for path in paths):
                checked.pop(parameter.name.upper())
        accepted, problem = super().checkParameterValues(checked, context)
        return accepted, problem

    def prepareAlgorithm(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        self._fetching = QgsRasterBlockFeedback()
        feedback.canceled.connect(self._fetching.cancel)
        with plain_errors():
            self._python = settings.engine_python()
            values = Values(self, parameters, context, self._fetching)
            self._options, self._protected = values.options(self.declared), values.vector_files()
        self._suffix = f" ({Path(values.scene.name()).name})" if values.scene else ""
        if "scheduler" in self._options and not self._options["scheduler"]:
            self._options["scheduler"] = settings.processing_setting(settings.SCHEDULER)
        return True

    def processAlgorithm(
        self, parameters: Parameters, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> Parameters:
        paths, files, record = self._destinations(parameters, context), {}, {}
        try:
            with plain_errors(), ENGINES.borrow(self._python) as engine:
                self._refuse_overwriting(paths)
                options = {name: resolved(value) for name, value in self._options.items()}
                result = engine.run(
                    self.name(), options, paths, relay_to(feedback), feedback.isCanceled
                )
            files, record = result["files"], result["record"]
        except Cancelled:
            feedback.pushInfo(tr("Cancelled. No output was written."))
        finally:
            self._present(paths, files, context)
        numbers = {name.upper(): record.get(name) for name, _ in self.declared.results}
        written = {name.upper(): files[name] for name in paths if name in files}
        return {**written, **numbers, "MESSAGE": record.get("message", "")}

    def _destinations(
        self, parameters: Parameters, context: QgsProcessingContext
    ) -> dict[str, str]:
        outputs = self.declared.outputs
        named = {o.name: path for o in outputs if (path := self._path(o, parameters, context))}
        return named or {o.name: QgsProcessingUtils.generateTempFilename(o.file) for o in outputs}

    def _path(self, output: Output, parameters: Parameters, context: QgsProcessingContext) -> str:
        is_layer = output.suffix in ("tif", "gpkg")
        read = self.parameterAsOutputLayer if is_layer else self.parameterAsFileOutput
        return str(read(parameters, output.name.upper(), context))

    def _refuse_overwriting(self, paths: dict[str, str]) -> None:
        for path in filter(os.path.exists, paths.values()):
            if any(os.path.samefile(path, p) for p in filter(os.path.exists, self._protected)):
                raise OutputError(
                    tr("{} is an input of this job: choose another output.").format(path)
                )

    def _present(
        self, paths: dict[str, str], files: dict[str, str], context: QgsProcessingContext
    ) -> None:
        """Name, order and style the layers that will load, and drop those that this model lacks."""
        missing = {path for name, path in paths.items() if name not in files}
        if missing & context.layersToLoadOnCompletion().keys():
            loading = context.layersToLoadOnCompletion()
            context.setLayersToLoadOnCompletion({p: loading[p] for p in loading.keys() - missing})
        for output in self.declared.outputs:
            path = paths.get(output.name)
            if path and context.willLoadLayerOnCompletion(path):
                details = context.layerToLoadOnCompletionDetails(path)
                details.name = tr(output.label) + self._suffix
                details.forceName = True
                details.layerSortKey = output.height
                details.setPostProcessor(Presenter(output.height))
