"""Occlusion against a plain reading of its definition, and against Captum."""

import itertools

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
import torch
from captum.attr import Occlusion
from helpers import features, logged, probabilities, region_scores, relative_error
from rasterio.features import rasterize
from scenes import UTM, save
from scipy import ndimage
from torch import nn

import whymap
from whymap.errors import InputError


def square_masks(shape, size, stride):
    starts = [range(0, max(length - size, 0) + stride, stride) for length in shape]
    for top, left in itertools.product(*starts):
        mask = np.zeros(shape, bool)
        mask[top : top + size, left : left + size] = True
        yield mask


def masks_of(result, shape):
    found = features(result.files["regions"])
    order = np.argsort(found["region"])
    masks = [rasterize([s], shape, transform=UTM["transform"]) > 0 for s in found["shape"][order]]
    return found["region"][order], masks


def brute_force(net, pixels, mask, values, area=None, keep=False):
    before, hidden = probabilities(net, pixels)[1], pixels.copy()
    hidden[:, mask] = values
    area = before > 0.5 if area is None else area
    area = area if keep else area & ~mask
    return (before - probabilities(net, hidden)[1])[area].mean()


def drawn_fill(fill, pixels, mask, size, rng):
    rows, columns = np.nonzero(mask)
    if fill == "shuffle":
        return pixels[:, mask][:, rng.permutation(mask.sum())]
    if fill == "local-sample":
        ring = pixels[:, ndimage.maximum_filter(mask, size + 1, mode="constant") & ~mask]
        return rng.normal(ring.mean(1, dtype=float), ring.std(1, dtype=float))[:, None]
    corner, shape = np.array([rows.min(), columns.min()]), np.ptp([rows, columns], 1) + 1
    while True:
        move = rng.integers(np.array(mask.shape) - shape + 1) - corner
        if (abs(move) >= shape).any():
            return pixels[:, rows + move[0], columns + move[1]]


@pytest.mark.parametrize("shape", ["square", "superpixel"])
@pytest.mark.parametrize(
    "fill", ["class-mean", "minimum", "constant", "shuffle", "local-sample", "patch"]
)
def test_equals_brute_force(net, model, radar, chip, shape, fill):
    options = {"size": 20, "stride": 14, "repeats": 2, "fill_value": [-5, -30]}
    result = whymap.occlusion(chip, model=model, shape=shape, fill=fill, **options)
    assert result.record["mode"] == "exact"
    ids, masks = masks_of(result, (96, 96))
    if shape == "square":
        assert np.array_equal(masks, list(square_masks((96, 96), 20, 14)))
    else:
        assert (np.sum(masks, 0) == 1).all()
    fixed = {
        "class-mean": radar[:, probabilities(net, radar)[1] <= 0.5].mean(1)[:, None],
        "minimum": radar.min((1, 2))[:, None],
        "constant": np.array([[-5], [-30]]),
    }

    def draws(region, mask):
        if fill in fixed:
            return [fixed[fill]]
        generators = (np.random.default_rng([42, region, repeat]) for repeat in range(2))
        return [drawn_fill(fill, radar, mask, 20, rng) for rng in generators]

    expected = np.array(
        [
            [brute_force(net, radar, mask, values) for values in draws(region, mask)]
            for region, mask in zip(ids, masks, strict=True)
        ]
    )
    assert relative_error(region_scores(result), expected.mean(1)) < 1e-3
    if fill not in fixed:
        error = expected.std(1, ddof=1) / np.sqrt(2)
        assert relative_error(region_scores(result, "std_error"), error) < 1e-3
        assert result.read("relevance").shape[0] == 3


def test_full_agrees_with_captum(net, model, radar, chip):
    area = torch.tensor(probabilities(net, radar)[1] > 0.5)
    method = Occlusion(lambda x: net(x).double().softmax(1)[:, 1, area].mean(1))
    expected = method.attribute(torch.tensor(radar)[None], (2, 16, 16), (2, 16, 16), -8.0)
    options = {"size": 16, "stride": 16, "fill": "constant", "fill_value": -8, "keep_region": True}
    result = whymap.occlusion(chip, model=model, mode="full", interpolation="nearest", **options)
    assert relative_error(result.read("relevance", 1), expected[0, 0].detach().numpy()) < 1e-4


def test_scores_sit_at_the_centres_and_band_two_is_square_metres(net, model, radar, chip):
    result = whymap.occlusion(chip, model=model, size=15, stride=9)
    scores, painted = region_scores(result).reshape(10, 10), result.read("relevance", 1)
    assert np.allclose(painted[7:90:9, 7:90:9], scores, atol=1e-8)
    assert np.isclose(painted[7, 10], scores[0, 0] * 2 / 3 + scores[0, 1] / 3, atol=1e-8)
    water = probabilities(net, radar)[1] > 0.5
    outside = [(water & ~mask).sum() for mask in square_masks((96, 96), 15, 9)]
    on_the_ground = 100 / 0.9996**2  # UTM shrinks lengths on its central meridian
    expected = scores.ravel() * outside * on_the_ground
    assert relative_error(region_scores(result, "effect_m2"), expected) < 1e-4


@pytest.mark.parametrize("latitude", [0, 70])
def test_square_metres_at_any_latitude(model, radar, tmp_path, latitude):
    grid = {"crs": "EPSG:4326", "transform": rasterio.Affine(1e-4, 0, 10, 0, -1e-4, latitude)}
    on_map = whymap.occlusion(save(tmp_path / "a.tif", radar, ["VV", "VH"], **grid), model=model)
    in_pixels = region_scores(whymap.occlusion(radar, model=model), "effect_pixels")
    pixel = shapely.box(10, latitude - 0.0049, 10.0001, latitude - 0.0048)
    area = abs(pyproj.Geod(ellps="WGS84").geometry_area_perimeter(pixel)[0])
    assert relative_error(region_scores(on_map, "effect_m2"), in_pixels * area) < 1e-3


@pytest.mark.parametrize("options", [{}, {"fill": "shuffle", "shape": "superpixel", "repeats": 2}])
def test_tile_size_changes_nothing(model, chip, options):
    whole, tiled = (
        whymap.occlusion(chip, model=model, size=12, tile=tile, **options) for tile in (None, 24)
    )
    assert np.allclose(whole.read("probability"), tiled.read("probability"), atol=1e-6)
    assert relative_error(region_scores(tiled), region_scores(whole)) < 1e-4


def test_area_as_mask_or_as_polygon_in_another_crs(net, model, radar, chip, tmp_path):
    area = np.zeros((96, 96), bool)
    area[40:60, 10:50] = True
    to_degrees = pyproj.Transformer.from_crs(UTM["crs"], 4326, always_xy=True).transform
    box = shapely.box(500_100, 4_999_400, 500_500, 4_999_600)
    polygon = tmp_path / "area.geojson"
    polygon.write_text(shapely.to_geojson(shapely.transform(box, to_degrees, interleaved=False)))
    expected = [brute_force(net, radar, m, -5, area) for m in square_masks((96, 96), 32, 16)]
    for given in (area, polygon):
        result = whymap.occlusion(chip, model=model, area=given, fill="constant", fill_value=-5)
        assert relative_error(region_scores(result), expected) < 1e-3
    with pytest.raises(InputError, match="covers no pixel"):
        whymap.occlusion(chip, model=model, area=polygon, extent=[500_700, 4_999_100, 500_900, 5e6])


def test_a_region_that_holds_the_whole_area_is_nodata(model, chip):
    area = np.zeros((96, 96), bool)
    area[2:6, 2:6] = True
    painted = whymap.occlusion(chip, model=model, area=area, stride=32).read("relevance", 1)
    assert np.isnan(painted[:32, :32]).all() and np.isfinite(painted[32:]).all()


def test_nodata_never_reaches_the_model_and_stays_nodata(net, radar):
    pixels, seen = radar.copy(), []
    pixels[0, :20], pixels[1, :, :5] = np.nan, -9999

    def recording(batch):
        seen.append(batch.min())
        return net(torch.tensor(batch)).detach().numpy()

    result = whymap.occlusion(pixels, model=recording, fill="minimum", activation="logits")
    gone = np.isnan(pixels[0]) | (pixels[1] == -9999)
    assert np.min(seen) > -60
    assert np.allclose(result.record["fill_values"], radar[:, ~gone].min(1))
    assert (np.isnan(result.read("relevance", 1)) == gone).all()
    assert ((result.read("classes", 1) == 255) == gone).all()
    assert logged(result, "whole passes")


@pytest.mark.parametrize(("value", "message"), [(-5, "No water"), (np.nan, "only nodata")])
def test_an_empty_scene_is_no_error(model, tmp_path, value, message):
    scene = save(tmp_path / "a.tif", np.full((2, 64, 64), value, np.float32), ["VV", "VH"])
    result = whymap.occlusion(scene, model=model)
    assert message in result.record["message"]
    assert np.isnan(result.read("relevance")).all()


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_other_tasks_equal_brute_force(radar, task):
    torch.manual_seed(1)
    pool = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)]
    net = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding=1), nn.Tanh(), *pool[: 3 * (task != "regression")]
    )

    def score(pixels):
        output = net(torch.tensor(pixels)[None])[0].detach().double()
        return float(output[2].mean() if task == "regression" else output.softmax(0)[2])

    options = {"task": task, "class_": 2, "fill": "constant", "fill_value": 1, "stride": 32}
    result = whymap.occlusion(radar, model=net, **options)
    hidden = (np.where(mask, np.float32(1), radar) for mask in square_masks((96, 96), 32, 32))
    assert relative_error(region_scores(result), [score(radar) - score(x) for x in hidden]) < 1e-3


def test_outputs_lie_on_the_grid_with_names_tags_and_a_style(model, chip):
    result = whymap.occlusion(chip, model=model, fill="inpaint", size=48)
    with rasterio.open(result.files["relevance"]) as out:
        assert (out.crs, out.transform, out.shape) == (UTM["crs"], UTM["transform"], (96, 96))
        assert out.descriptions == ("relevance", "effect in m²") and np.isnan(out.nodata)
        assert out.profile["tiled"] and out.compression
        assert (out.tags()["WHYMAP_FILL"], out.tags()["WHYMAP_INPUT"]) == (
            '"inpaint"',
            '"chip.tif"',
        )
        assert abs(out.read(1)).max() > 0
    assert "Counter-evidence" in result.files["relevance"].with_suffix(".qml").read_text()
    assert len(result.record["model"]["sha256"]) == 64
