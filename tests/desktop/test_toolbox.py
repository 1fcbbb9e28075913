import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from driving import layers_from_the_top, pixels, wait_until
from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog
from qgis import core
from qgis.utils import iface

import processing
from whymap.catalog.algorithms import ALGORITHMS
from whymap.plugin.launcher import ENGINES
from whymap.processing import sources

TEMPORARY = "TEMPORARY_OUTPUT"
REGISTRY = core.QgsApplication.processingRegistry()


def run(name, parameters, **more):
    return processing.run(f"whymap:{name}", parameters, **more)


def run_dialog(name, parameters):
    dialog, finished = processing.createAlgorithmDialog(f"whymap:{name}", parameters), []
    dialog.algorithmFinished.connect(lambda ok, results: finished.append(ok))
    dialog.runAlgorithm()
    wait_until(lambda: finished)
    dialog.close()
    core.QgsApplication.processEvents()
    assert finished == [True]


@pytest.mark.parametrize("name", ALGORITHMS)
def test_a_dialog_starts_with_the_commands_defaults(name, scene):
    dialog, declared = processing.createAlgorithmDialog(f"whymap:{name}"), ALGORITHMS[name]
    algorithm = dialog.algorithm()
    assert not algorithm.icon().pixmap(16).isNull() and algorithm.shortHelpString()
    values = dialog.createProcessingParameters()
    for parameter in declared.parameters:
        value = values[parameter.name.upper()]
        if not parameter.required:
            assert parameter.parse(value or None) == parameter.parse(None), parameter.name
    dialog.close()


def test_layers_load_named_styled_and_in_order(flood, tmp_path):
    run_dialog("occlusion", flood)
    layers = {layer.name(): layer for layer in layers_from_the_top()}
    expected = ["Relevance (Scene)", "Predicted classes (Scene)", "Scene"]
    assert list(layers) == expected
    legend = layers[expected[0]].renderer().legendSymbologyItems()
    assert [colour.alpha() == 0 for _, colour in legend] == [False, False, True, False, False]
    assert legend[3][0] == "Evidence"
    project = core.QgsProject.instance()
    assert project.write(str(tmp_path / "p.qgz")) and project.read(str(tmp_path / "p.qgz"))
    assert project.mapLayersByName(expected[0])[0].renderer().legendSymbologyItems() == legend


def test_selected_features_of_a_memory_layer_in_another_crs(flood, scene):
    area = core.QgsVectorLayer("Polygon?crs=EPSG:4326", "area", "memory")
    transform = core.QgsCoordinateTransform(scene.crs(), area.crs(), core.QgsProject.instance())
    for top, side in ((4_999_000, 300), (4_998_000, 100)):
        box = core.QgsRectangle(500_100, top - side, 500_100 + side, top)
        feature, shape = core.QgsFeature(), core.QgsGeometry.fromRect(box)
        shape.transform(transform)
        feature.setGeometry(shape)
        area.dataProvider().addFeature(feature)
    core.QgsProject.instance().addMapLayer(area).selectByIds([1])
    selection = core.QgsProcessingFeatureSourceDefinition(area.id(), True)
    for source, count in ((selection, 900), (area, 1000)):
        results = run("occlusion", {**flood, "AREA": source})
        assert json.loads(Path(results["RUN"]).read_text())["area_pixels"] == count


def test_a_crs_and_nodata_set_on_the_layer_count(flood, scene):
    scene.setCrs(core.QgsCoordinateReferenceSystem("EPSG:32645"))
    scene.dataProvider().setUserNoDataValue(1, [core.QgsRasterRange(-10, 99)])
    written = run("predict", flood)["PROBABILITY"]
    assert core.QgsRasterLayer(written).crs().authid() == "EPSG:32645"
    assert (np.isnan(pixels(written)) == (pixels(scene.source()) >= -10)).all()


def test_a_layer_without_a_file_is_read_over_the_extent(files, scene):
    virtual = core.QgsRasterDataProvider.VirtualRasterParameters()
    source = core.QgsRasterDataProvider.VirtualRasterInputLayers()
    source.name, source.uri, source.provider = "s", scene.source(), "gdal"
    virtual.crs, virtual.extent, virtual.formula = scene.crs(), scene.extent(), '"s@2"'
    virtual.width, virtual.height, virtual.rInputLayers = 256, 256, [source]
    uri = core.QgsRasterDataProvider.encodeVirtualRasterProviderUri(virtual)
    computed = core.QgsRasterLayer(uri, "VH", "virtualraster")
    common = {"MODEL": str(files / "small.onnx"), "EXTENT": "500100,500900,4998500,4999200"}
    expected = pixels(run("predict", {"INPUT": scene, **common})["PROBABILITY"])
    stacked = {"INPUT": scene, "STACK": [computed], "BAND_ORDER": "1,3"}
    found = pixels(run("predict", {**stacked, **common})["PROBABILITY"])
    assert expected.shape == (70, 80) and np.allclose(found, expected, atol=1e-5)
    fetched = sources.raster_source(
        computed, core.QgsRectangle(500_104, 4_998_500, 500_900, 4_999_200)
    )
    assert (
        pixels(fetched()["path"], "float64") == pixels(scene.source(), band=2)[80:150, 10:90]
    ).all()


def test_errors_are_sentences_and_inputs_are_safe(flood, files, tmp_path):
    with pytest.raises(core.QgsProcessingException, match="^There is no model file"):
        run("predict", {**flood, "MODEL": "nothing.onnx"})
    regions = run("occlusion", {**flood, "REGIONS": str(tmp_path / "r.gpkg")})["REGIONS"]
    with pytest.raises(core.QgsProcessingException, match="is an input"):
        run("occlusion", {**flood, "AREA": regions, "REGIONS": regions})


def test_many_rasters_as_a_folder(files):
    options = {"MODEL": str(files / "small.onnx"), "POINTS": 2, "SCENES": TEMPORARY}
    for name in ("INPUT", "INPUT_FOLDER"):
        assert run("scenes", {name: str(files / "chips"), **options})["COUNT"] == 3


def test_the_flood_workflow(files):
    scene = core.QgsRasterLayer(str(files / "chips/chip0.tif"), "Chip")
    core.QgsProject.instance().addMapLayer(scene)
    run_dialog("Flood workflow", {"INPUT": scene, "MODEL": str(files / "small.onnx")})
    renderers = {layer.name(): layer.renderer().type() for layer in layers_from_the_top()}
    assert renderers["Relevance (Chip)"] == "singlebandpseudocolor" and len(renderers) == 3


def test_the_seal_workflow(files):
    workflow = REGISTRY.algorithmById("whymap:Seal workflow")
    outputs = {output.name(): TEMPORARY for output in workflow.destinationParameterDefinitions()}
    inputs = {"INPUT": str(files / "mosaic.tif"), "MODEL": str(files / "anchors.onnx")}
    results = run("Seal workflow", {**inputs, **outputs})
    layer = next(value for name, value in results.items() if "counterfactuals" in name.lower())
    assert [f["flipped"] for f in core.QgsVectorLayer(layer).getFeatures()] == [1, 1]


def test_the_batch_dialog_goes_on_past_an_empty_scene(files, tmp_path):
    dialog = BatchAlgorithmDialog(
        REGISTRY.createAlgorithmById("whymap:occlusion"), iface.mainWindow()
    )
    panel, chips = dialog.mainWidget(), sorted(files.glob("chips/*.tif"))
    panel.addRow(len(chips) - panel.batchRowCount())
    for row, chip in enumerate(chips):
        values = {"INPUT": chip, "MODEL": files / "small.onnx", "RELEVANCE": tmp_path / chip.name}
        for name, value in values.items():
            column = panel.parameter_to_column[name]
            if name == "RELEVANCE":
                panel.tblParameters.cellWidget(row + 1, column).setValue(str(value))
            else:
                panel.wrappers[row][column].setParameterValue(
                    str(value), core.QgsProcessingContext()
                )
    dialog.runAlgorithm()
    assert not [item.text() for item in dialog.messageBar().items()]
    wait_until(lambda: len(list(tmp_path.glob("*.tif"))) == 3 and dialog.runButton().isEnabled())
    dialog.close()
    assert [np.isnan(pixels(tmp_path / chip.name)).all() for chip in chips] == [False, True, False]


def test_runs_side_by_side_do_not_collide(files, tmp_path):
    def relevance(number, name):
        inputs = {
            "INPUT": str(files / f"chips/chip{number}.tif"),
            "MODEL": str(files / "small.onnx"),
        }
        algorithm = REGISTRY.createAlgorithmById("whymap:occlusion")
        parameters = {**inputs, "RELEVANCE": str(tmp_path / f"{name}{number}.tif")}
        algorithm.run(parameters, core.QgsProcessingContext(), core.QgsProcessingFeedback())
        return pixels(parameters["RELEVANCE"])

    with ThreadPoolExecutor(2) as threads:
        together = list(threads.map(relevance, (0, 2), ["together"] * 2))
    assert np.allclose(together, [relevance(0, "alone"), relevance(2, "alone")], atol=1e-7)


class Interfering(core.QgsProcessingFeedback):
    """Acts once, when the job is under way."""

    def __init__(self, action):
        super().__init__()
        self.action, self.when = action, None

    def setProgressText(self, text):
        if "left" in text and not self.when:
            self.when = time.monotonic()
            self.action(self)


def engines():
    listed = subprocess.run(["pgrep", "-P", str(os.getpid()), "-f", "serve"], capture_output=True)
    return [int(number) for number in listed.stdout.split()]


def test_cancel_leaves_no_file(flood, tmp_path):
    feedback = Interfering(core.QgsProcessingFeedback.cancel)
    slow = {"SIZE": 1, "MODE": "full", "RELEVANCE": str(tmp_path / "r.tif")}
    results = run("occlusion", {**flood, **slow}, feedback=feedback)
    assert feedback.when and "RELEVANCE" not in results and not list(tmp_path.iterdir())


def test_a_dead_engine_is_explained(flood, tmp_path):
    feedback = Interfering(lambda _: os.kill(engines()[0], signal.SIGKILL))
    slow = {"SIZE": 1, "MODE": "full", "RELEVANCE": str(tmp_path / "r.tif")}
    with pytest.raises(core.QgsProcessingException, match="lack of memory"):
        run("occlusion", {**flood, **slow}, feedback=feedback)
    assert not list(tmp_path.iterdir())
    ENGINES.release()
    assert not engines()
