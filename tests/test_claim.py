import itertools

import numpy as np
import pytest
import torch
from helpers import blob_detector, blobs, probabilities, relative_error, table
from torch import nn

import whymap
from whymap.engine.methods import claim


@pytest.fixture
def embedded(monkeypatch):
    """The points that the job clusters."""
    seen = []

    def recording(points, *rest):
        seen.append(points)
        return claim.macro_features(points, *rest)

    monkeypatch.setattr("whymap.engine.jobs.claim.macro_features", recording)
    return seen


def linear(weights):
    layer = nn.Conv2d(len(weights), 1, weights.shape[1:])
    layer.weight.data[0] = torch.tensor(weights)
    return {
        "model": nn.Sequential(layer, nn.Flatten()),
        "tile": weights.shape[1],
        "task": "regression",
    }


@pytest.mark.parametrize("per_band", [False, True])
def test_the_embedding_equals_brute_force(net, model, radar, chip, embedded, per_band):
    whymap.claim(chip, model=model, cell=24, steps=2, per_band=per_band, tile=40)
    before, step, expected = probabilities(net, radar)[1], radar.std((1, 2)) / 2, []
    steps = np.diag(step) if per_band else [step]
    for top, left, size, j in itertools.product(*[range(0, 96, 24)] * 2, steps, (-2, -1, 1, 2)):
        nudged = radar.copy()
        nudged[:, top : top + 24, left : left + 24] += j * size[:, None, None]
        expected.append((before - probabilities(net, nudged)[1])[before > 0.5].mean())
    assert relative_error(embedded[0], expected) < 1e-3


def test_a_linear_model_has_a_closed_form(embedded):
    rng = np.random.default_rng(0)
    weights = rng.choice([0, 0, 0, 1, -3], (1, 12, 12)).astype("f4")
    result = whymap.claim(rng.random((1, 12, 12), "f4"), cell=1, step=0.5, **linear(weights))
    assert np.allclose(embedded[0], weights.reshape(-1, 1) * [0.5, -0.5], atol=1e-5)
    assert np.allclose(result.read("relevance"), abs(weights) * np.sqrt(0.5), atol=1e-5)
    numbers = np.select([weights == -3, weights == 1], [1, 2], 3)
    assert (result.read("macro_features") == numbers).all()
    assert "only 3 distinct responses" in result.record["message"]
    assert int(table(result.files["responses"])[0]["features"]) == (weights == -3).sum()


def test_band_by_band_finds_the_band_that_decides():
    weights, pixels = np.zeros((2, 8, 8), "f4"), np.random.default_rng(0).random((2, 8, 8), "f4")
    weights[1] = 1
    result = whymap.claim(pixels, cell=4, per_band=True, bands="near,far", **linear(weights))
    assert "100% of it lies in far" in result.record["message"]


def test_a_saturated_model_gets_a_message(radar):
    certain = nn.Conv2d(2, 1, 1)
    certain.bias.data[:] = 200
    result = whymap.claim(radar, model=certain, activation="logits")
    assert "saturated" in result.record["message"] and np.isnan(result.read("relevance")).all()


def test_a_detection_responds_where_the_object_is(tmp_path):
    result = whymap.claim(blobs((160, 160), [(80, 80)]), model=blob_detector(tmp_path), step=30)
    rows, columns = np.nonzero(result.read("macro_features", 1) == 1)
    assert {rows.min(), columns.min()} == {72} and {rows.max(), columns.max()} == {87}


def test_a_large_scene_keeps_its_rare_strong_responses(monkeypatch):
    monkeypatch.setattr(claim, "FIT_SAMPLE", 200)
    points = np.random.default_rng(0).normal(0, 0.01, (20_000, 2))
    points[[5, 9000]] = 10
    groups, _ = claim.macro_features(points, 2, 0)
    assert list(np.flatnonzero(groups == 0)) == [5, 9000]
