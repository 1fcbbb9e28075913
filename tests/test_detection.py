"""Detection over mosaics, and occlusion of detections."""

import numpy as np
import onnx
import pytest
import shapely
import torch
from helpers import BlobDetector, blob_detector, blobs, features, region_scores, relative_error
from scenes import DRONE, save, seal_mosaic, seal_tiles, simulated_colony

import whymap
from whymap.engine.methods import detection
from whymap.errors import ModelError
from whymap.models.loading import load_model, model_path


def centres_of(result):
    points = shapely.get_coordinates(
        shapely.centroid(features(result.files["detections"])["shape"])
    )
    return sorted((abs(points[:, ::-1]).round().astype(int)).tolist())


@pytest.mark.parametrize("layout", ["anchors", "objectness", "end-to-end"])
def test_each_object_is_counted_once_wherever_the_tiles_meet(tmp_path, layout):
    centres = [[20 + 37 * row, 20 + 41 * column + row] for row in range(10) for column in range(9)]
    result = whymap.detect(blobs((390, 400), centres), model=blob_detector(tmp_path, layout))
    assert centres_of(result) == centres
    assert set(features(result.files["detections"])["class"]) == {"blob"}


def test_a_full_end_to_end_output_hides_nothing(tmp_path):
    centres = [[20 + 40 * row, 20 + 40 * column] for row in range(4) for column in range(4)]
    model = blob_detector(tmp_path, "end-to-end", rows=12)
    assert centres_of(whymap.detect(blobs((160, 160), centres), model=model)) == centres


def test_boxes_are_in_map_coordinates(tmp_path):
    mosaic = save(tmp_path / "a.tif", blobs((200, 300), [(100, 250)]), **DRONE)
    found = features(whymap.detect(mosaic, model=blob_detector(tmp_path)).files["detections"])
    expected = [
        378_000 + 238 * 0.02,
        6_524_000 - 112 * 0.02,
        378_000 + 262 * 0.02,
        6_524_000 - 1.76,
    ]
    assert np.allclose(found["shape"][0].bounds, expected, atol=1e-3, rtol=0)


def test_nothing_detected_gives_empty_layers(tmp_path):
    for job in (whymap.detect, whymap.occlusion, whymap.counterfactual, whymap.claim):
        result = job(blobs((160, 160), []), model=blob_detector(tmp_path))
        assert "Nothing was detected" in result.record["message"]
        layer = result.files.get("detections") or result.files["counterfactuals"]
        assert not len(features(layer)["shape"])


def test_the_wrong_kind_of_model_is_named(model, chip, tmp_path):
    with pytest.raises(ModelError, match="choose a detector"):
        whymap.detect(chip, model=model)
    with pytest.raises(ModelError, match="run detect instead"):
        whymap.predict(blobs((160, 160), []), model=blob_detector(tmp_path))


def test_occlusion_of_a_detection_equals_brute_force(tmp_path):
    picture, box = blobs((160, 160), [(60, 84)]), shapely.box(72, 48, 96, 72)

    def score(pixels):
        x, y, _, _, confidence = BlobDetector()(torch.tensor(pixels / 255).float()[None])[0].numpy()
        boxes = shapely.box(x - 12, y - 12, x + 12, y + 12)
        shared = shapely.area(shapely.intersection(boxes, box))
        return (shared / (2 * box.area - shared) * confidence).max()

    result = whymap.occlusion(picture, model=blob_detector(tmp_path), fill="constant", fill_value=9)
    regions, expected = features(result.files["regions"]), []
    for left, bottom, right, top in abs(shapely.bounds(regions["shape"])).astype(int):
        hidden = picture.copy()
        hidden[:, top:bottom, left:right] = 9
        expected.append(score(picture) - score(hidden))
    assert result.record["size"] == 8
    assert relative_error(regions["relevance"], expected) < 1e-3
    on_map = shapely.box(72, -72, 96, -48)
    outside = shapely.area(shapely.difference(regions["shape"], on_map)) / 64
    share = features(result.files["detections"])["outside_share"]
    assert share == pytest.approx([np.average(outside, weights=np.abs(expected))], abs=1e-3)


def test_the_cost_follows_the_animals_and_the_area_picks_them(tmp_path):
    model, area = blob_detector(tmp_path), np.zeros((700, 700), bool)
    area[60, 60] = True
    small = whymap.occlusion(blobs((160, 160), [(60, 60)]), model=model)
    large = whymap.occlusion(blobs((700, 700), [(60, 60), (500, 500)]), model=model, area=area)
    assert large.record["count"] == 1 and large.record["passes"] == small.record["passes"]


def test_the_bundled_detector_finds_simulated_seals():
    assert whymap.detect(simulated_colony()).record["count"] == 3


def test_shifting_a_mosaic_keeps_the_count(data):
    # Tiles that were cut apart end in halves of seals, so a margin stands between them.
    mosaic = seal_mosaic(4, 4)
    counts = [
        whymap.detect(np.ma.masked_equal(np.pad(mosaic | 1, ((0, 0), (n, 0), (n, 0))), 0)).record[
            "count"
        ]
        for n in (0, 200)
    ]
    assert counts[0] > 15 and abs(counts[0] - counts[1]) <= 1


def test_exact_and_fast_agree_with_full_on_a_detector():
    area = np.pad(np.ones((200, 200), bool), (0, 440))
    fast, exact, full = (
        whymap.occlusion(simulated_colony(), model="seals", area=area, mode=m)
        for m in ("fast", "exact", "full")
    )
    assert (fast.record["mode"], exact.record["mode"]) == ("fast", "exact")
    assert relative_error(region_scores(exact), region_scores(full)) < 1e-4
    assert relative_error(region_scores(fast), region_scores(full)) < 0.02


@pytest.mark.parametrize(
    ("name", "layout"), [("yolov5n", "objectness"), ("yolov8n_int8", "anchors")]
)
def test_other_peoples_exports(data, name, layout):
    model = data / f"models/{name}.onnx"
    assert layout in whymap.inspect(model).record["understood"]["output"]
    found = whymap.detect(seal_tiles(1)[0], model=model, confidence=0.005)
    assert found.record["count"] > 0


def with_scaled(part, path):
    """The bundled detector, with a step before its output that lazy boxes know nothing of."""
    stored = onnx.load(model_path("seals"))
    graph = stored.graph
    if part is not None:
        place = next(i for i in range(-1, -9, -1) if graph.node[i].op_type == "Concat")
        joined = graph.node[place]
        graph.initializer.append(onnx.numpy_helper.from_array(np.float32(0.9), "factor"))
        scaling = onnx.helper.make_node("Mul", [joined.input[part], "factor"], ["scaled"])
        joined.input[part] = "scaled"
        graph.node.insert(len(graph.node) + place, scaling)
    onnx.save(stored, path)
    return path


@pytest.mark.parametrize("part", [None, 0, 1], ids=["plain", "boxes", "confidences"])
def test_confident_rows_equal_the_models_own(tmp_path, part):
    model = load_model(with_scaled(part, tmp_path / "m.onnx"), "cpu")
    model.backend.lanes = 2
    colony = simulated_colony() / np.float32(255)
    batch = np.stack([colony, np.roll(colony, -100, (1, 2)), 0 * colony])  # a seal in a corner
    assert (model.lazy_boxes is not None) == (part is None)
    for threshold in (0.4, 1e-3, 0):
        for found, whole in zip(
            model.run_confident(batch, threshold), model.run(batch), strict=True
        ):
            found, whole = (table[:, table[4] >= threshold] for table in (found, whole))
            assert found == pytest.approx(whole, abs=2e-3)


def test_a_large_mosaic_gives_the_same_boxes_as_whole_passes(monkeypatch):
    mosaic = np.tile(simulated_colony(), (1, 3, 3))
    lazy = features(whymap.detect(mosaic).files["detections"])
    monkeypatch.setattr(detection, "MANY_TILES", 1000)
    whole = features(whymap.detect(mosaic).files["detections"])
    assert len(whole["shape"]) >= 27
    assert shapely.bounds(lazy["shape"]) == pytest.approx(shapely.bounds(whole["shape"]), abs=1e-2)


def test_fast_keeps_the_detections_of_one_tile_apart():
    fast, exact = (
        whymap.occlusion(simulated_colony(), model="seals", stride=32, mode=mode)
        for mode in ("fast", "exact")
    )
    assert (fast.record["count"], fast.record["mode"], fast.record["fast_margin"]) == (
        3,
        "fast",
        16,
    )
    assert relative_error(region_scores(fast), region_scores(exact)) < 0.02
