"""QGIS layers as files that the engine can open, with whatever the user set on the layer."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from qgis.core import (
    QgsCoordinateTransformContext,
    QgsFeature,
    QgsFeatureRequest,
    QgsFeatureSource,
    QgsFields,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsRasterBlockFeedback,
    QgsRasterFileWriter,
    QgsRasterLayer,
    QgsRasterPipe,
    QgsRectangle,
    QgsVectorFileWriter,
)

from ..errors import InputError
from ..plugin.assets import tr

MAX_EXPORTED_PIXELS = 1 << 30
SIZELESS_PIXELS = 2048  # across the extent, for a service that states no resolution


def corners(box: QgsRectangle) -> list[float]:
    return [box.xMinimum(), box.yMinimum(), box.xMaximum(), box.yMaximum()]


def is_scene(layer: Any) -> bool:
    """A raster that is not one of our own outputs."""
    return isinstance(layer, QgsRasterLayer) and (
        layer.providerType() != "gdal"
        or "WHYMAP_ALGORITHM" not in layer.dataProvider().htmlMetadata()
    )


def pixel_size(layer: QgsRasterLayer, extent: QgsRectangle) -> tuple[float, float]:
    provider = layer.dataProvider()
    if provider.xSize() > 0:
        whole = provider.extent()
        return whole.width() / provider.xSize(), whole.height() / provider.ySize()
    size = min(provider.nativeResolutions(), default=0)
    size = size or max(extent.width(), extent.height()) / SIZELESS_PIXELS or 1
    return size, size


def raster_source(
    layer: QgsRasterLayer,
    extent: QgsRectangle | None = None,
    feedback: QgsRasterBlockFeedback | None = None,
) -> Callable[[], dict[str, Any]]:
    """Call this on the main thread, and its result on any: that may have to fetch the pixels."""
    provider, source = layer.dataProvider(), {}
    bands = range(1, layer.bandCount() + 1)
    if layer.crs().isValid() and layer.crs() != provider.crs():
        source["crs"] = layer.crs().toWkt()
    ranges = {
        str(band): [[part.min(), part.max()] for part in provider.userNoDataValues(band)]
        for band in bands
    }
    if any(ranges.values()):
        source["nodata"] = ranges
    if any(
        provider.sourceHasNoDataValue(b) and not provider.useSourceNoDataValue(b) for b in bands
    ):
        source["file_nodata"] = False
    if layer.providerType() == "gdal":
        path = layer.source()
        if "|" in path:  # QGIS's own options, which GDAL does not know
            path = QgsProviderRegistry.instance().decodeUri("gdal", path)["path"]
        return lambda: {"path": path, **source}
    export = _exporter(layer, extent, feedback)
    return lambda: {"path": export(), **source}


def _exporter(
    layer: QgsRasterLayer, extent: QgsRectangle | None, feedback: QgsRasterBlockFeedback | None
) -> Callable[[], str]:
    whole, name, crs = layer.extent(), layer.name(), layer.crs()
    part = extent.intersect(whole) if extent else whole
    if part.isEmpty():
        raise InputError(tr("The extent lies outside {}: choose another.").format(name))
    width, height = pixel_size(layer, part)
    # On the layer's own pixels, so that no value is resampled.
    left = (
        whole.xMinimum() + math.floor((part.xMinimum() - whole.xMinimum()) / width + 1e-3) * width
    )
    top = (
        whole.yMaximum() - math.floor((whole.yMaximum() - part.yMaximum()) / height + 1e-3) * height
    )
    columns = max(math.ceil((part.xMaximum() - left) / width - 1e-3), 1)
    rows = max(math.ceil((top - part.yMinimum()) / height - 1e-3), 1)
    if columns * rows > MAX_EXPORTED_PIXELS:
        message = tr("{} has no file behind it and is too large to fetch: set a smaller extent.")
        raise InputError(message.format(name))
    box = QgsRectangle(left, top - rows * height, left + columns * width, top)
    pipe = QgsRasterPipe()
    pipe.set(layer.dataProvider().clone())

    def export() -> str:
        path = QgsProcessingUtils.generateTempFilename("layer.tif")
        arguments = columns, rows, box, crs, QgsCoordinateTransformContext(), feedback
        if QgsRasterFileWriter(path).writeRaster(pipe, *arguments) != 0:
            raise InputError(tr("{} cannot be read: save it as a GeoTIFF first.").format(name))
        return str(path)

    return export


def shapes_file(source: QgsFeatureSource) -> str:
    """A copy of the shapes alone, so that selections, filters and unsaved edits all count."""
    path = QgsProcessingUtils.generateTempFilename("shapes.gpkg")
    options, context = QgsVectorFileWriter.SaveVectorOptions(), QgsCoordinateTransformContext()
    options.driverName = "GPKG"
    kind, crs = source.wkbType(), source.sourceCrs()
    writer = QgsVectorFileWriter.create(path, QgsFields(), type(kind)(0), crs, context, options)
    for feature in source.getFeatures(QgsFeatureRequest().setNoAttributes()):
        shape, copy = feature.geometry(), QgsFeature()
        shape.convertToStraightSegment()
        copy.setGeometry(shape)
        writer.addFeature(copy)
    problem = writer.errorMessage() if writer.hasError() else None
    del writer  # which closes the file
    if problem:
        raise InputError(tr("{} cannot be copied ({}).").format(source.sourceName(), problem))
    return str(path)
