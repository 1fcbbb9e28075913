"""A file as users save it gives the clean file's answer, or a message that names the cause."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import logged, probabilities, to_onnx
from PIL import Image
from rasterio import Affine
from rasterio.control import GroundControlPoint
from scenes import save, simulated_colony
from torch import nn

import whymap
from whymap.errors import InputError

NAMES = ["VV", "VH"]


def scaled(path, db):
    with rasterio.open(save(path, ((db + 20) * 1000).round().astype("int16"), NAMES), "r+") as out:
        out.scales, out.offsets = [0.001] * 2, [-20] * 2
    return path


def copied(path, db, driver, suffix, **options):
    rasterio.shutil.copy(save(path, db, NAMES), path.with_suffix(suffix), driver=driver, **options)
    return path.with_suffix(suffix)


def two_files(path, db, order, driver="GTiff", suffix=".tif"):
    paths = [path.with_name(f"s1_{NAMES[band].lower()}{suffix}") for band in order]
    files = [save(p, db[band], driver=driver) for p, band in zip(paths, order, strict=True)]
    return files[0], {"stack": files[1]}


def subdatasets(path, db):
    rasterio.shutil.copy(save(path, db), path.with_suffix(".nc"), driver="netCDF")
    first, second = (f'NETCDF:"{path.with_suffix(".nc")}":Band{band}' for band in (1, 2))
    return first, {"stack": second}


FORMS = {
    "power": lambda p, db: save(p, 10 ** (db / 10), NAMES),
    "amplitude": lambda p, db: (save(p, 10 ** (db / 20), NAMES), {"units": "amplitude"}),
    "float64": lambda p, db: save(p, db.astype(float), NAMES),
    "scale and offset": scaled,
    "swapped": lambda p, db: save(p, db[::-1], ["Sigma0_VH_db", "Sigma0_VV_db"]),
    "swapped and unnamed": lambda p, db: save(p, db[::-1]),
    "angle": lambda p, db: save(p, np.vstack([db[:1] * 0 + 39, db]), ["angle", *NAMES]),
    "two files": lambda p, db: two_files(p, db, [0, 1]),
    "two files swapped": lambda p, db: two_files(p, db, [1, 0]),
    "geopackage": lambda p, db: two_files(p, db, [1, 0], "GPKG", ".gpkg"),
    "subdatasets": subdatasets,
    "vrt": lambda p, db: copied(p, db, "VRT", ".vrt"),
    "cog": lambda p, db: copied(p, db, "COG", ".cog.tif"),
    "accents": lambda p, db: save(p.with_name("crue d'été 洪水.tif"), db, NAMES),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_probabilities(net, model, radar, tmp_path, form):
    made = FORMS[form](tmp_path / "a.tif", radar)
    path, options = made if isinstance(made, tuple) else (made, {})
    result = whymap.predict(path, model=model, **options)
    assert np.allclose(result.read("probability"), probabilities(net, radar), atol=2e-4)
    assert logged(result, "converted to dB") == (form in ("power", "amplitude"))


@pytest.mark.parametrize("tagged", [True, False])
@pytest.mark.parametrize("value", [np.nan, 0, -99, -9999, np.inf, -np.inf, "mask"])
def test_every_nodata_gives_the_same(net, model, radar, tmp_path, value, tagged):
    pixels, gone = radar.copy(), np.tri(96, k=-60, dtype=bool)
    pixels[:, gone] = 7 if value == "mask" else value
    path = save(
        tmp_path / "a.tif", pixels, NAMES, nodata=value if tagged and value != "mask" else None
    )
    if value == "mask":
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=tagged), rasterio.open(path, "r+") as dataset:
            dataset.write_mask(~gone)
    pixels[:, gone] = radar[:, ~gone].mean(1)[:, None]
    expected = np.where(gone, np.nan, probabilities(net, pixels))
    found = whymap.predict(path, model=model).read("probability")
    assert np.allclose(found, expected, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize(
    ("change", "names", "message"),
    [
        (lambda db: 10 ** (db / 20), NAMES, "state its radar units"),
        (lambda db: (300 * 10 ** (db / 20)).astype("uint16"), NAMES, "calibrate it"),
        (lambda db: (db * 100).astype("int16"), NAMES, "set its scale"),
        (lambda db: db[:1], ["VV"], "missing polarisation"),
        (lambda db: db, ["HH", "HV"], "needs VV and VH"),
        (lambda db: db[[0, 0]], [], "which is which"),
    ],
)
def test_unsuitable_radar_is_refused(model, radar, tmp_path, change, names, message):
    with pytest.raises(InputError, match=message):
        whymap.predict(save(tmp_path / "a.tif", change(radar), names), model=model)


@pytest.fixture(scope="module")
def colour_model(tmp_path_factory):
    net = nn.Conv2d(3, 2, 1)
    return net, to_onnx(net, tmp_path_factory.mktemp("colour") / "m.onnx", (1, 3, 8, 8))


@pytest.mark.parametrize("form", ["rgb", "rgba", "16-bit", "12-bit", "bgr", "png", "jpeg"])
def test_colour_forms(colour_model, tmp_path, form):
    (net, model), path, rgb = colour_model, tmp_path / "a.tif", simulated_colony(224)
    expected = probabilities(net, rgb / 255)
    if form == "png":
        Image.fromarray(rgb.transpose(1, 2, 0)).save(path := path.with_suffix(".png"))
    elif form == "rgba":
        alpha = np.tri(224, dtype="uint8")[None] * 255
        save(path, np.vstack([rgb, alpha]), photometric="rgb", alpha="yes")
        expected = np.where(alpha, expected, np.nan)
    else:
        pixels, options = {
            "rgb": (rgb, {}),
            "16-bit": (rgb.astype("uint16") * 257, {}),
            "12-bit": ((rgb / 255 * 4095).round().astype("uint16"), {"nbits": 12}),
            "bgr": (rgb[::-1], {"names": ["Blue", "Green", "Red"]}),
            "jpeg": (rgb, {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 98}),
        }[form]
        save(path, pixels, **options)
    result = whymap.predict(path, model=model)
    tolerance = 0.02 if form == "jpeg" else 1e-4
    assert np.allclose(result.read("probability"), expected, atol=tolerance, equal_nan=True)
    assert logged(result, "divisor 255")


def test_an_unclear_white_level_is_refused(colour_model, tmp_path):
    path = save(tmp_path / "a.tif", simulated_colony(224).astype("uint16") * 16)
    with pytest.raises(InputError, match="white level"):
        whymap.predict(path, model=colour_model[1])


POINTS = [GroundControlPoint(r, c, 10 + c / 1e4, 50 - r / 1e4) for r in (0, 96) for c in (0, 96)]


@pytest.mark.parametrize(
    "grid",
    [
        {"transform": Affine(8, 6, 500_000, 6, -8, 5_000_000)},
        {"transform": None, "gcps": POINTS, "crs": "EPSG:4326"},
    ],
)
def test_rotation_and_control_points_are_carried(model, radar, tmp_path, grid):
    path = save(tmp_path / "a.tif", radar, NAMES, **grid)
    result = whymap.occlusion(path, model=model)
    with rasterio.open(path) as source, rasterio.open(result.files["relevance"]) as out:
        assert (out.transform, out.crs, out.gcps[1]) == (
            source.transform,
            source.crs,
            source.gcps[1],
        )
        assert [(p.row, p.x) for p in out.gcps[0]] == [(p.row, p.x) for p in source.gcps[0]]
        assert out.descriptions[1] == "effect in m²"


@pytest.mark.parametrize("shape", [(1, 1), (7, 33), (95, 61)])
def test_small_and_odd_sizes(net, model, radar, tmp_path, shape):
    part = radar[:, : shape[0], : shape[1]]
    result = whymap.occlusion(save(tmp_path / "a.tif", part, NAMES), model=model)
    padded = np.zeros((2, shape[0] + 1, shape[1] + 1), np.float32) + part.mean(
        (1, 2), keepdims=True
    )
    padded[:, :-1, :-1] = part
    assert np.allclose(
        result.read("probability"), probabilities(net, padded)[:, :-1, :-1], atol=1e-4
    )


def test_the_model_sees_its_resolution_and_outputs_stay_on_the_grid(net, model, radar, tmp_path):
    fine = radar.repeat(2, 1).repeat(2, 2)
    path = save(tmp_path / "a.tif", fine, NAMES, transform=Affine(5, 0, 500_000, 0, -5, 5_000_000))
    result = whymap.occlusion(path, model=model, resolution=10)
    assert result.record["preprocessing"]["size"] == [96, 96]
    assert result.read("relevance", 1).shape == (192, 192)
    agree = result.read("classes", 1)[::2, ::2] == probabilities(net, radar).argmax(0)
    assert agree.mean() > 0.97


def test_real_radar(data):
    folder = data / "sentinel1"
    for vv in [*folder.glob("split_bands_db/*_vv.tif"), *folder.glob("linear_power/*VV*")]:
        vh = vv.with_name(vv.name.replace("_vv", "_vh").replace("VV", "VH"))
        one, other = (whymap.predict(a, stack=b) for a, b in ((vv, vh), (vh, vv)))
        assert np.array_equal(one.read("probability"), other.read("probability"), equal_nan=True)
        assert logged(one, "linear power") == (vv.parent.name == "linear_power")
    first, *rest = sorted(folder.glob("raw_grd_gcps/*.tif*"))
    with pytest.raises(InputError, match="calibrate"):
        whymap.predict(first, stack=rest)
    for single in [*folder.glob("vv_only_db/*.tif"), *folder.glob("float64_db/*.tif")]:
        with rasterio.open(single) as dataset:
            if dataset.count == 2:
                assert np.isfinite(whymap.predict(single).read("probability")).any()
                continue
        with pytest.raises(InputError, match="missing polarisation"):
            whymap.predict(single)


def test_real_chips(data):
    for chip in data.glob("sen1floods11/[Su]*/*.tif"):
        with rasterio.open(chip) as dataset:
            gone = np.isnan(dataset.read()).any(0)
        assert (np.isnan(whymap.predict(chip).read("probability", 2)) == gone).all()


def test_real_orthophotos(data, colour_model):
    for path in data.glob("orthophotos/*.tif"):
        with rasterio.open(path) as dataset:
            gone = dataset.dataset_mask() == 0
        found = whymap.predict(path, model=colour_model[1]).read("probability", 1)
        assert (np.isnan(found) == gone).all()
        with pytest.raises(InputError, match="needs VV and VH"):
            whymap.predict(path)
