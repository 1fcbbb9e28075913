"""Run inside QGIS: a project and a PNG for each {stem: {title: file}} in WHYMAP_MAPS."""

import json
import os
import traceback

from qgis import core
from qgis.PyQt.QtCore import QSize, Qt
from qgis.PyQt.QtGui import QColor, QPainter


def draw(stem: str, files: dict[str, str]) -> None:
    project = core.QgsProject()
    layers = [
        (core.QgsVectorLayer if path.endswith(".gpkg") else core.QgsRasterLayer)(path, title)
        for title, path in files.items()
    ]
    scene = layers[0]
    if scene.bandCount() < 3:
        scene.setRenderer(core.QgsSingleBandGrayRenderer(scene.dataProvider(), 1))
        scene.setDefaultContrastEnhancement()
    project.setCrs(scene.crs())
    for layer in layers:
        project.addMapLayer(layer, False)
        project.layerTreeRoot().insertLayer(0, layer)
    extent = core.QgsReferencedRectangle(scene.extent(), scene.crs())
    project.viewSettings().setDefaultViewExtent(extent)
    project.write(f"{stem}.qgz")
    view = core.QgsMapSettings()
    view.setLayers(layers[::-1])
    view.setDestinationCrs(scene.crs())
    view.setOutputSize(QSize(900, round(900 * extent.height() / extent.width())))
    view.setExtent(extent)
    job = core.QgsMapRendererSequentialJob(view)
    job.start()
    job.waitForFinished()
    image = job.renderedImage()
    with QPainter(image) as painter:
        painter.fillRect(0, 0, 900, 26, QColor(255, 255, 255, 220))
        caption = f"{scene.name()}. Orange is evidence, purple counter-evidence."
        painter.drawText(8, 0, 890, 26, Qt.AlignmentFlag.AlignVCenter, caption)
    image.save(f"{stem}.png")


try:
    for name, listed in json.loads(os.environ["WHYMAP_MAPS"]).items():
        draw(name, listed)
except Exception:
    os.write(2, traceback.format_exc().encode())
    os._exit(1)
os._exit(0)
