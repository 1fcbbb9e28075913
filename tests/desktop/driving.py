import time

import numpy as np
from qgis.core import QgsApplication, QgsProject, QgsRasterLayer


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "Timed out."
        QgsApplication.processEvents()
        time.sleep(0.01)


def pixels(path, kind="float32", band=1):
    layer = QgsRasterLayer(str(path))
    block = layer.dataProvider().block(band, layer.extent(), layer.width(), layer.height())
    return np.frombuffer(bytes(block.data()), kind).reshape(layer.height(), -1)


def layers_from_the_top():
    return [node.layer() for node in QgsProject.instance().layerTreeRoot().findLayers()]
