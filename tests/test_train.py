import numpy as np
import pytest
from helpers import logged
from scenes import save, simulated_flood

import whymap
from whymap.engine.training import fitting
from whymap.errors import InputError


@pytest.fixture
def download(tmp_path):
    """Laid out as Sen1Floods11 is, with a list as a spreadsheet saves it."""
    for name in ("S1Hand", "LabelHand", "splits"):
        (tmp_path / "data" / name).mkdir(parents=True)
    for seed, part in enumerate(["train", "train", "valid", "test"]):
        pixels, water = simulated_flood(64, seed)
        save(tmp_path / f"data/S1Hand/Sim_{seed}_S1Hand.tif", pixels, ["VV", "VH"])
        save(tmp_path / f"data/LabelHand/Sim_{seed}_LabelHand.tif", water.astype("int16"))
        with (tmp_path / f"data/splits/flood_{part}_data.csv").open(
            "a", encoding="utf-8-sig"
        ) as file:
            file.write(f"Sim_{seed}_S1Hand.tif,Sim_{seed}_LabelHand.tif\r\n")
    return tmp_path / "data"


def test_the_reported_iou_is_that_of_the_written_model(download):
    result = whymap.train(download, steps=80, width=4, crop=32)
    assert result.record["split"]["test"] == ["Sim_3_S1Hand"]
    pixels, water = simulated_flood(64, 3)
    found = whymap.predict(10 ** (pixels / 10), model=result.files["model"]).read("classes", 1) == 1
    iou = (found & water).sum() / (found | water).sum()
    assert iou > 0.8 and result.record["iou"] == pytest.approx(iou, abs=2e-3)
    assert result.record["dice"] == pytest.approx(2 * iou / (1 + iou), abs=2e-3)


def test_a_stopped_training_resumes_to_the_same_model(download, monkeypatch):
    monkeypatch.setattr(fitting, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    options, loss = {"steps": 6, "width": 2, "crop": 32}, fitting.Trainer._loss
    whole = whymap.train(download, **options)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            fitting.Trainer, "_loss", lambda self, step: loss(self, step) + 0 / (step - 4)
        )
        whymap.train(download, **options)
    resumed = whymap.train(download, **options)
    assert logged(resumed, "resuming after step 3")
    assert resumed.files["model"].read_bytes() == whole.files["model"].read_bytes()


def test_one_raster_with_its_labels_is_split_into_blocks():
    pixels, water = simulated_flood(256)
    split = whymap.train(pixels, labels=water, steps=2, width=2).record["split"]
    assert [len(split[part]) for part in ("train", "validation", "test")] == [10, 3, 3]
    with pytest.raises(InputError, match="fewer than two classes"):
        whymap.train(pixels, labels=np.zeros_like(water), steps=2)
