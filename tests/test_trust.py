"""Faithfulness, comparison and scene types."""

import numpy as np
import pytest
import shapely
import torch
from helpers import blob_detector, blobs, features, probabilities, table
from scenes import save, simulated_flood
from torch import nn

import whymap
from whymap.engine.methods import deletion, distribution
from whymap.errors import InputError


def column(rows, name):
    return np.array([float(row[name]) for row in rows])


def test_dice_and_auc_by_hand():
    probability, area = np.array([0.9, 0.6, 0.8, 0.7, 0.1]), np.array([1, 1, 1, 1, 0], bool)
    terms = deletion.dice_terms(probability, area, np.array([1, 1, 0, -1, 1]))
    assert deletion.dice(terms) == pytest.approx((2 * 1.5 + 1) / (2.3 + 2 + 1))
    assert deletion.Curve(np.array([0, 0.5, 1]), np.array([1, 0.4, 0.2])).auc == pytest.approx(0.5)


def test_distances_and_properties_by_hand():
    area = np.zeros((6, 10), bool)
    area[1:4, 1:4] = area[5, 6:] = True
    valid = np.ones_like(area)
    assert list(distribution.signed_distance(area, valid)[2, :6]) == [1, -1, -2, -1, 1, 2]
    relevance = np.where(area, 2.0, -1.0)
    relevance[5, 6:] = 15
    found = distribution.scene_properties(area, valid, relevance)
    assert list(found.values()) == pytest.approx([13 / 60, 9 / 60, (16 + 25) / 2, 6, 6, -1, 0])


def test_agreement_by_hand():
    first = np.arange(10.0) - 4.5
    second = first[[1, 0, 2, 3, 5, 4, 6, 7, 8, 9]]
    found = distribution.agreement([first, second, -first])
    assert found[0, 1] == pytest.approx((1 - 6 * 4 / 990, 0.8, 1))
    assert found[0, 2] == pytest.approx((-1, 0, 0))


def test_the_curve_equals_brute_force(net, model, radar, chip):
    rng, truth = np.random.default_rng(0), simulated_flood(96)[1].astype(np.int16)
    truth[40:50] = -1
    scores = rng.random((3, 3))
    relevance = np.kron(scores, np.ones((32, 32)))
    result = whymap.faithfulness(chip, model=model, relevance=relevance, labels=truth, tile=40)
    water = probabilities(net, radar)[1] > 0.5
    means = [radar[:, part].mean(1)[:, None, None] for part in (~water, water)]
    expected = []
    for least in [2, *np.sort(scores.ravel())[::-1]]:
        pixels = np.where(relevance >= least, np.where(water, *means), radar)
        y = probabilities(net, pixels)[1] * water
        total = y[truth >= 0].sum() + (water & (truth == 1)).sum()
        expected.append((2 * y[truth == 1].sum() + 1) / (total + 1))
    rows = table(result.files["curve"])
    assert np.allclose(column(rows, "dice"), expected, atol=1e-5)
    assert result.record["auc"] == pytest.approx(np.trapezoid(expected, dx=1 / 9), abs=1e-5)


def test_a_right_map_beats_chance_and_its_reverse_does_worse(net, model, radar, chip):
    water = probabilities(net, radar)[1]
    right, wrong = (
        whymap.faithfulness(chip, model=model, relevance=sign * water, deletion_size=8, points=12)
        for sign in (1, -1)
    )
    assert right.record["auc"] < right.record["auc_random"] < wrong.record["auc"]
    assert "beats chance" in right.record["message"] and "worse" in wrong.record["message"]


def test_polygon_labels_equal_raster_labels(model, radar, chip, tmp_path):
    labels, polygon = np.zeros((96, 96), np.uint8), tmp_path / "labels.csv"
    labels[30:70] = 1
    polygon.write_text(f'WKT,id\n"{shapely.box(500_000, 4_999_300, 500_960, 4_999_700)}",1\n')
    options = {"model": model, "relevance": radar[0], "points": 3}
    one, other = (whymap.faithfulness(chip, labels=x, **options) for x in (labels, polygon))
    assert one.record["auc"] == other.record["auc"]
    with pytest.raises(InputError, match="none of the model's classes"):
        whymap.faithfulness(chip, labels=labels * 7, **options)


def test_for_detections_the_curve_follows_confidence(tmp_path):
    picture, model = blobs((160, 160), [(80, 80)]), blob_detector(tmp_path)
    explained = whymap.occlusion(picture, model=model)
    result = whymap.faithfulness(picture, model=model, relevance=explained.files["relevance"])
    curve = column(table(result.files["curve"]), "confidence")
    assert curve[0] > 0.8 and result.record["auc"] < result.record["auc_random"]


def test_compare_is_made_of_the_single_maps(model, chip):
    lists = {"shapes": "square", "sizes": [16, 32], "fills": ["minimum", "class-mean"]}
    result = whymap.compare(chip, model=model, model_classes="dry,<b>$wet$", points=4, **lists)
    maps = [
        whymap.occlusion(chip, model=model, size=size, fill=fill).read("relevance", 1)
        for size in lists["sizes"]
        for fill in lists["fills"]
    ]
    scaled = [(m / np.percentile(abs(m[m != 0]), 95)).clip(-1, 1) for m in maps]
    assert np.allclose(result.read("consensus", 1), np.mean(scaled, 0), atol=1e-3)
    assert np.allclose(result.read("disagreement", 1), np.std(scaled, 0), atol=1e-3)
    settings = table(result.files["settings"])
    best = min(settings, key=lambda row: float(row["auc"]))
    assert len(table(result.files["pairs"])) == 6 and best["setting"] in result.record["message"]


def test_names_stay_text_in_reports(model, radar, tmp_path):
    scene = save(tmp_path / "<img src=x>.tif", radar, ["VV", "VH"])
    result = whymap.claim(scene, model=model, cell=32, model_classes="dry,<script>$x")
    report = result.files["report"].read_text("utf-8")
    assert "&lt;img src=x&gt;" in report and "&lt;script&gt;$x" in report
    assert "<script" not in report and "http" not in report.split("base64")[0]


@pytest.fixture(scope="module")
def chips(tmp_path_factory):
    images, labels = tmp_path_factory.mktemp("images"), tmp_path_factory.mktemp("labels")
    for seed in range(8):
        pixels, water = simulated_flood(96, seed)
        save(images / f"chip{seed}.tif", pixels * (np.nan if seed == 7 else 1), ["VV", "VH"])
        save(labels / f"chip{seed}_label.tif", np.where(seed, water, -1).astype("int16"))
    return images, labels


def test_compare_over_many_scenes_with_an_empty_one(model, chips):
    result = whymap.compare(
        chips[0], model=model, shapes="tiles", sizes=32, fills="minimum,class-mean", points=2
    )
    assert result.record["scenes"] == 7
    assert np.isnan(result.read("chip7/consensus")).all()


def test_scene_types(net, model, chips):
    result = whymap.scenes(chips[0], labels=chips[1], model=model, clusters=2, points=2)
    found, record = features(result.files["scenes"]), result.record
    assert (record["count"], record["clustered"], record["too_unlabelled"]) == (8, 7, 1)
    assert set(found["cluster"][:7]) == {1, 2} and found["cluster"][7] == 0
    assert found["coverage"][3] == (probabilities(net, simulated_flood(96, 3)[0])[1] > 0.5).mean()
    assert np.isnan(found["auc"][0]) and np.isfinite(found["auc"][1:7]).all()


def test_the_tiles_of_a_scene_are_chips_and_too_few_get_a_message(model, chip):
    result = whymap.scenes(chip, model=model, chip=48, points=2)
    assert "t-SNE needs at least 6" in result.record["message"]
    assert list(shapely.area(features(result.files["scenes"])["shape"])) == [480**2] * 4


def test_a_classifier_has_a_curve_of_its_score(radar):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(2, 3, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    result = whymap.faithfulness(radar, model=net, relevance=radar[0], points=2)
    start = column(table(result.files["curve"]), "score")[0]
    assert start == pytest.approx(probabilities(net, radar).max(), abs=1e-5)
