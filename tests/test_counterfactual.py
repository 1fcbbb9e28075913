import numpy as np
import pytest
from helpers import blob_detector, blobs, features, table
from PIL import Image
from scenes import DRONE, save, seal_mosaic
from scipy import ndimage

import whymap
from whymap.engine.inpainting.patches import PatchInpainter
from whymap.engine.methods.detection import Detections
from whymap.engine.methods.outcomes import Outcome
from whymap.engine.methods.scene import Block
from whymap.engine.methods.tiling import Tile
from whymap.errors import OptionError
from whymap.window import Window

CENTRES = [(40, 40), (100, 210), (150, 90)]


@pytest.fixture
def job(tmp_path):
    picture, model = blobs((200, 260), CENTRES), blob_detector(tmp_path)
    mosaic = save(tmp_path / "mosaic.tif", picture, **DRONE)
    return picture, model, lambda **options: whymap.counterfactual(mosaic, model=model, **options)


def near_blobs(reach):
    centres = np.zeros((200, 260), bool)
    centres[tuple(np.transpose(CENTRES))] = True
    return ndimage.maximum_filter(centres, 2 * reach + 1)


def test_removal_flips_all_and_touches_only_the_masks(job):
    picture, model, run = job
    result = run()
    assert (result.record["flip_rate"], result.record["sham_flip_rate"]) == (1, 0)
    changed = (result.read("edited") != picture).any(0)
    assert not changed[~near_blobs(12 + 1 + 3 + 2)].any()
    assert whymap.detect(result.files["edited"], model=model).record["count"] == 0
    layer = features(result.files["counterfactuals"])
    assert list(layer["flipped"]) == [1, 1, 1] and list(layer["plausible"]) == [None] * 3
    assert np.allclose(layer["sham_confidence"], layer["confidence_before"], atol=1e-3)
    assert result.files["report"].read_text("utf-8").count("data:image/jpeg") == 9


def test_an_area_limits_the_edits(job):
    _, model, run = job
    result = run(area=np.pad(np.ones((50, 50), bool), ((0, 150), (0, 210))))
    assert (result.record["count"], result.record["detection_flip_rate"]) == (1, 1)
    assert whymap.detect(result.files["edited"], model=model).record["count"] == 2


def test_replacement_pastes_the_cut_out(job, tmp_path):
    Image.new("RGBA", (40, 20), (255, 90, 0, 255)).save(tmp_path / "boat.png")
    edited = job[2](edit="replace", images=tmp_path / "boat.png").read("edited")
    assert all(list(edited[:, row, column]) == [255, 90, 0] for row, column in CENTRES)
    with pytest.raises(OptionError, match="give cut-outs"):
        job[2](edit="replace")


def test_a_background_keeps_the_animals(job, tmp_path):
    picture, _, run = job
    (folder := tmp_path / "backgrounds").mkdir()
    Image.new("RGB", (50, 50), (90, 200, 90)).save(folder / "=lawn.png")
    Image.new("RGB", (50, 50), (0, 0, 0)).save(folder / "night.png")
    result = run(edit="background", images=folder)
    edited, rows = result.read("edited"), table(result.files["effects"])
    assert (edited == picture)[:, near_blobs(12)].all() and list(edited[:, 70, 70]) == [90, 200, 90]
    assert [row["environment"] for row in rows[::2]] == ["'=lawn.png", "night.png"]
    assert float(rows[0]["flip_rate"]) == 0 and int(rows[2]["new_detections"]) > 0
    assert run(edit="background").record["environments"][0]["environment"] == "mosaic 1"


def test_flip_rate_and_drop_by_hand():
    def found(lefts, confidence, tiles):
        boxes = np.array([[x, 0, x + 10, 10] for x in lefts], float)
        return Detections(boxes, np.array(confidence), np.zeros(len(lefts), int), np.array(tiles))

    tiles = [Tile(window, window) for window in Window(0, 0, 100, 200).blocks(100)]
    before, after = found([0, 50, 120], [0.9, 0.8, 0.7], [0, 0, 1]), found([51], [0.5], [0])
    summary = Outcome.of(before, np.ones(3, bool), after).summary(tiles)
    assert summary["flip_rate"] == 0.5 and summary["detection_flip_rate"] == pytest.approx(2 / 3)
    assert summary["confidence_drop"] == pytest.approx((0.4 + 0.7) / 2)
    assert summary["detection_confidence_drop"] == pytest.approx((0.9 + 0.3 + 0.7) / 3)


def test_the_default_inpainter_continues_edges_and_keeps_texture():
    rng, hole = np.random.default_rng(0), np.pad(np.ones((30, 30), bool), 35)
    truth = (np.where(np.arange(100) < 50, 60, 200) + rng.normal(0, 8, (3, 100, 100))).astype("f4")
    given = np.where(hole, np.float32(0), truth)
    painted = PatchInpainter().paint(Block(given, np.ones_like(hole)), hole, "", 0)
    assert (painted == truth)[:, ~hole].all()
    for part, level in ((np.s_[:, 35:65, 35:47], 60), (np.s_[:, 35:65, 53:65], 200)):
        assert abs(painted[part].mean() - level) < 6 and 6 < painted[part].std() < 11


def test_real_seals_are_removed(data):
    record = whymap.counterfactual(seal_mosaic(2, 2)).record
    assert record["count"] >= 4
    assert record["detection_flip_rate"] >= 0.8 and record["sham_detection_flip_rate"] <= 0.2
