"""The catalog's declarations as Processing parameters."""

from __future__ import annotations

import html
from typing import Any

from qgis import core
from qgis.core import QgsProcessingParameterDefinition as Definition

from ..catalog.declarations import Output, Parameter
from ..plugin.assets import tr

FOLDER, MASK = "_FOLDER", "_MASK"  # companions, for what one widget cannot offer
WRAPPER = f"{__name__.rsplit('.', 2)[0]}.plugin.model_wrapper.ModelWrapper"
FILE_FILTERS = {"html": "HTML", "csv": "CSV", "json": "JSON", "onnx": "ONNX"}


def definitions(parameter: Parameter) -> list[Definition]:
    name, label = parameter.name.upper(), tr(parameter.label)
    made = [_definition(parameter, name, label)]
    if parameter.folders:
        folder = core.QgsProcessingParameterFile.Behavior.Folder
        made.append(core.QgsProcessingParameterFile(name + FOLDER, tr("…or a folder"), folder))
    if name == "AREA":
        made.append(
            core.QgsProcessingParameterRasterLayer(name + MASK, tr("Mask of what to explain"))
        )
    optional = parameter.default is None and (parameter.folders or not parameter.required)
    for definition in made:
        definition.setHelp(html.escape(tr(parameter.help)))
        if optional:
            definition.setFlags(definition.flags() | Definition.Flag.FlagOptional)
        if parameter.advanced or definition.name().endswith(MASK):
            definition.setFlags(definition.flags() | Definition.Flag.FlagAdvanced)
    return made


def _definition(parameter: Parameter, name: str, label: str) -> Definition:
    kind, default, types = parameter.kind, parameter.default, core.QgsProcessing.SourceType
    if kind == "choice":
        default = list(default) if parameter.many else default
        choices = list(parameter.choices)
        return core.QgsProcessingParameterEnum(
            name, label, choices, parameter.many, default, usesStaticStrings=True
        )
    if parameter.many and parameter.is_path:
        accepted = {"raster": types.TypeRaster, "layer": types.TypeMapLayer, "file": types.TypeFile}
        return core.QgsProcessingParameterMultipleLayers(name, label, accepted[kind])
    if parameter.many or kind in ("text", "model"):
        text = ",".join(map(str, default)) if isinstance(default, tuple) else default
        definition = core.QgsProcessingParameterString(name, label, text)
        if kind == "model":
            definition.setMetadata({"widget_wrapper": {"class": WRAPPER}})
        return definition
    if kind in ("int", "float"):
        return _number(parameter, name, label)
    if name == "AREA":
        return core.QgsProcessingParameterFeatureSource(name, label, [types.TypeVectorAnyGeometry])
    return {
        "bool": core.QgsProcessingParameterBoolean,
        "extent": core.QgsProcessingParameterExtent,
        "file": core.QgsProcessingParameterFile,
        "raster": core.QgsProcessingParameterRasterLayer,
        "layer": core.QgsProcessingParameterMapLayer,
    }[kind](name, label, defaultValue=default)


def _number(parameter: Parameter, name: str, label: str) -> Definition:
    kinds = core.QgsProcessingParameterNumber.Type
    kind = kinds.Integer if parameter.kind == "int" else kinds.Double
    number = core.QgsProcessingParameterNumber(name, label, kind, parameter.default)
    if parameter.low is not None:
        number.setMinimum(parameter.low)
    if parameter.high is not None:
        number.setMaximum(parameter.high)
    return number


def destination(output: Output) -> Any:
    name, label = output.name.upper(), tr(output.label)
    flags = {"optional": True, "createByDefault": output.loaded}
    if output.suffix == "tif":
        return core.QgsProcessingParameterRasterDestination(name, label, **flags)
    if output.suffix == "gpkg":
        polygons = core.QgsProcessing.SourceType.TypeVectorPolygon
        return core.QgsProcessingParameterVectorDestination(name, label, polygons, **flags)
    kinds = f"{FILE_FILTERS[output.suffix]} (*.{output.suffix})"
    return core.QgsProcessingParameterFileDestination(name, label, kinds, **flags)
