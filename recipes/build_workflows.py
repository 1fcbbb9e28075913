"""Write the two graphical models. Run it in QGIS's Python, with the plugin's folder named whymap.

python recipes/build_workflows.py
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

from qgis import core
from qgis.PyQt.QtCore import QPointF

Source = core.QgsProcessingModelChildParameterSource
Step = tuple[str, dict[str, Any], list[str]]  # algorithm, values, and the outputs that are kept
FOLDER = Path(__file__).absolute().parent.parent / "resources" / "workflows"


def build(name: str, about: str, inputs: list[Any], steps: list[Step]) -> None:
    """Every step gets every input that it has a parameter for."""
    model = core.QgsProcessingModelAlgorithm(name, "Workflows")
    model.setHelpContent({"ALG_DESC": about})
    for column, definition in enumerate(inputs):
        component = core.QgsProcessingModelParameter(definition.name())
        component.setPosition(QPointF(130 + 230 * column, 50))
        model.addModelParameter(definition, component)
    for row, (algorithm, values, outputs) in enumerate(steps):
        child = core.QgsProcessingModelChildAlgorithm(f"whymap:{algorithm}")
        child.setChildId(algorithm)
        child.setDescription(child.algorithm().displayName())
        child.setPosition(QPointF(200 + 120 * row, 180 + 170 * row))
        child.setDependencies(
            [core.QgsProcessingModelChildDependency(s[0]) for s in steps[:row][-1:]]
        )
        for key in (definition.name() for definition in inputs):
            if child.algorithm().parameterDefinition(key):
                child.addParameterSources(key, [Source.fromModelParameter(key)])
        for key, source in values.items():
            child.addParameterSources(key, [source])
        kept = {}
        for index, key in enumerate(outputs):
            output = kept[key] = core.QgsProcessingModelOutput(key)
            output.setDescription(child.algorithm().parameterDefinition(key).description())
            output.setChildOutputName(key)
            output.setPosition(child.position() + QPointF(280, 20 + 40 * index))
        child.setModelOutputs(kept)
        model.addChildAlgorithm(child)
    model.updateDestinationParameters()
    model.toFile(str(FOLDER / f"{name.split()[0].lower()}.model3"))


def parameters_of(algorithm: str, *names: str) -> list[Any]:
    declared = core.QgsApplication.processingRegistry().algorithmById(f"whymap:{algorithm}")
    return [declared.parameterDefinition(name).clone() for name in names]


def main() -> None:
    build(
        "Flood workflow",
        "Maps water in a Sentinel-1 scene, explains the map by occlusion, and tests the "
        "explanation.",
        parameters_of("faithfulness", "INPUT", "MODEL", "STACK", "LABELS"),
        [
            ("predict", {}, ["CLASSES"]),
            ("occlusion", {}, ["RELEVANCE"]),
            (
                "faithfulness",
                {"RELEVANCE": Source.fromChildOutput("occlusion", "RELEVANCE")},
                ["REPORT"],
            ),
        ],
    )
    build(
        "Seal workflow",
        "Finds the seals in an orthomosaic, explains each one, and removes them to see what "
        "changes.",
        parameters_of("detect", "INPUT", "MODEL", "CONFIDENCE"),
        [
            ("detect", {}, ["DETECTIONS"]),
            ("occlusion", {}, ["RELEVANCE"]),
            ("counterfactual", {}, ["EDITED", "COUNTERFACTUALS", "REPORT"]),
        ],
    )


if __name__ == "__main__":
    application = core.QgsApplication([], False)
    application.initQgis()
    sys.path += [f"{application.pkgDataPath()}/python/plugins", str(FOLDER.parents[2])]
    import whymap

    plugin = whymap.classFactory(None)
    plugin.initProcessing()
    main()
