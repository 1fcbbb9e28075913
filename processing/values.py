"""The values of Processing parameters as a job's options."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from qgis.core import (
    NULL,
    QgsMapLayer,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingUtils,
    QgsProperty,
    QgsRasterBlockFeedback,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorLayer,
)

from ..catalog.declarations import Algorithm, Parameter
from ..errors import InputError, OptionError
from ..plugin.assets import tr
from . import sources
from .parameters import FOLDER, MASK


def is_empty(value: Any) -> bool:
    return value is None or value in (NULL, "", [])


def resolved(value: Any) -> Any:
    """Options with the work that `Values` left for the algorithm's own thread done."""
    if isinstance(value, list):
        return [resolved(entry) for entry in value]
    return value() if callable(value) else value


class Values:
    """Layers may be touched on the main thread only, so slow copies are left as functions."""

    def __init__(
        self,
        algorithm: QgsProcessingAlgorithm,
        given: dict[str, Any],
        context: QgsProcessingContext,
        fetching: QgsRasterBlockFeedback,
    ) -> None:
        self._algorithm, self._given, self._context = algorithm, given, context
        self._fetching = fetching
        self.scene: QgsRasterLayer | None = None
        self._extent: QgsRectangle | None = None

    def options(self, declared: Algorithm) -> dict[str, Any]:
        layers = map(self._layer, self._listed("INPUT"))
        self.scene = next((layer for layer in layers if isinstance(layer, QgsRasterLayer)), None)
        if declared.parameter("extent") and self._listed("EXTENT"):
            crs = [self.scene.crs()] if self.scene else []
            self._extent = self._algorithm.parameterAsExtent(
                self._given, "EXTENT", self._context, *crs
            )
        return {parameter.name: self._option(parameter) for parameter in declared.parameters}

    def _listed(self, name: str) -> list[Any]:
        value = self._given.get(name)
        if isinstance(value, QgsProperty):
            value = value.value(self._context.expressionContext())[0]
        return [] if is_empty(value) else list(value) if isinstance(value, list) else [value]

    def _option(self, parameter: Parameter) -> Any:
        name = parameter.name.upper()
        values = self._listed(name) + self._listed(name + FOLDER) + self._listed(name + MASK)
        if not values:
            return None
        if len(values) > 1 and not parameter.many:
            raise OptionError(tr("{} takes one value: give only one.").format(tr(parameter.label)))
        if parameter.kind == "extent":
            return self._extent and sources.corners(self._extent)
        if parameter.kind == "bool":
            return self._algorithm.parameterAsBoolean(self._given, name, self._context)
        if parameter.kind in ("raster", "layer"):
            values = [self._source(name, value) for value in values]
        return values if parameter.many else values[0]

    def _layer(self, value: Any) -> QgsMapLayer | None:
        if hasattr(value, "sink"):  # the output of an earlier step
            value = value.sink.staticValue()
        if isinstance(value, str) and not os.path.isdir(value):
            return QgsProcessingUtils.mapLayerFromString(value, self._context)
        return value if isinstance(value, QgsMapLayer) else None

    def _source(self, name: str, value: Any) -> Any:
        layer = self._layer(value)
        if isinstance(layer, QgsRasterLayer):
            # Stacked rasters must share one grid, so none of them is cut to the extent.
            alone = name == "INPUT" and not self._listed("STACK")
            return sources.raster_source(layer, self._extent if alone else None, self._fetching)
        if isinstance(value, str) and not isinstance(layer, QgsVectorLayer):
            return value  # a folder, or something that the engine will say is unreadable
        source = QgsProcessingUtils.variantToSource(value, self._context)
        if source is None:
            raise InputError(tr("{} is neither a raster nor a layer of shapes.").format(name))
        # Invalid polygons can be rasterised all the same.
        source.setInvalidGeometryCheck(type(self._context.invalidGeometryCheck())(0))
        return partial(sources.shapes_file, source)

    def vector_files(self) -> list[str]:
        """The engine sees only copies of these, so it cannot protect them."""
        values = self._listed("AREA") + self._listed("LABELS")
        values = [
            getattr(getattr(v, "source", None), "staticValue", lambda v=v: v)() for v in values
        ]
        return [layer.source().split("|")[0] for layer in map(self._layer, values) if layer]
