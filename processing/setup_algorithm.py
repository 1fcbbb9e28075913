"""The set-up as an algorithm, for machines without a desktop."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsProcessingContext, QgsProcessingFeedback, QgsProcessingOutputString

from ..catalog.declarations import Algorithm, Parameter
from ..plugin import settings
from ..plugin.assets import tr
from ..plugin.children import Cancelled
from ..plugin.installer import Installer, installed_python, suitable_build
from ..plugin.launcher import ENGINES
from .base import WhymapAlgorithm, plain_errors, relay_to

SETUP = Algorithm(
    "setup",
    "Set up the engine",
    "Set-up",
    "Downloads Whymap's engine into a Python environment of its own, in this QGIS profile. "
    "A set-up that fails or is cancelled leaves the engine as it was.",
    (
        Parameter(
            "build",
            "choice",
            "Build",
            "auto takes cuda where there is an NVIDIA driver.",
            "auto",
            ("auto", "cpu", "cuda"),
        ),
        Parameter("generative", "bool", "Generative extra", "For SAM and diffusion models.", False),
        Parameter("cluster", "bool", "Cluster extra", "For sending jobs to Dask.", False),
    ),
    (),
)


class SetupAlgorithm(WhymapAlgorithm):
    def initAlgorithm(self, configuration: object = None) -> None:
        super().initAlgorithm()
        self.addOutput(QgsProcessingOutputString("PYTHON", tr("The engine's Python")))

    def processAlgorithm(
        self, given: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        build, home = self.parameterAsEnumString(given, "BUILD", context), settings.engine_home()
        extras = [
            name
            for name in ("generative", "cluster")
            if self.parameterAsBoolean(given, name.upper(), context)
        ]
        installer = Installer(
            home,
            suitable_build() if build == "auto" else build,
            extras,
            relay_to(feedback),
            feedback.isCanceled,
            settings.proxy_variables(),
        )
        ENGINES.release()
        try:
            with plain_errors():
                facts = installer.install()
        except Cancelled:
            return {}
        for name, fact in facts.items():
            feedback.pushInfo(f"{name}: {fact}")
        return {"PYTHON": str(installed_python(home))}
