"""The provider, with its settings and its graphical models."""

from __future__ import annotations

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsProcessingModelAlgorithm, QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .. import __version__
from ..catalog.algorithms import ALGORITHMS
from ..catalog.common import OUTPUT_SUFFIXES
from ..plugin import settings
from ..plugin.assets import RESOURCES, icon, tr
from .job_algorithm import JobAlgorithm
from .setup_algorithm import SETUP, SetupAlgorithm


class WhymapProvider(QgsProcessingProvider):
    def id(self) -> str:
        return "whymap"

    def name(self) -> str:
        return "Whymap"

    def versionInfo(self) -> str:
        return __version__

    def icon(self) -> QIcon:
        return icon("whymap")

    def svgIconPath(self) -> str:
        return str(RESOURCES / "icons" / "whymap.svg")

    def supportsNonFileBasedOutput(self) -> bool:
        return False

    def supportedOutputRasterLayerExtensions(self) -> list[str]:
        return list(OUTPUT_SUFFIXES["tif"])

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return list(OUTPUT_SUFFIXES["gpkg"])

    def load(self) -> bool:
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        for name, label in (
            (settings.PYTHON, tr("The engine's Python (by default the one that the set-up made)")),
            (settings.SCHEDULER, tr("Address of a Dask scheduler (by default jobs run here)")),
        ):
            setting = Setting(self.name(), name, label, "")
            ProcessingConfig.addSetting(setting)
            setting.read()
        return True

    def unload(self) -> None:
        for name in (settings.PYTHON, settings.SCHEDULER):
            ProcessingConfig.removeSetting(name)

    def loadAlgorithms(self) -> None:
        for declared in ALGORITHMS.values():
            self.addAlgorithm(JobAlgorithm(declared))
        self.addAlgorithm(SetupAlgorithm(SETUP))
        for path in sorted((RESOURCES / "workflows").glob("*.model3")):
            workflow = QgsProcessingModelAlgorithm()
            if workflow.fromFile(str(path)):
                self.addAlgorithm(workflow)
