"""The command, bad input, interrupted jobs and clusters."""

import json
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from helpers import logged, region_scores
from scenes import save

import whymap
from whymap.catalog.algorithms import ALGORITHMS
from whymap.cli import main
from whymap.engine.methods.effects import Experiment
from whymap.errors import OutputError


def run(*words):
    return main([str(word) for word in words])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_help_imports_nothing_heavy():
    code = "import sys, whymap.cli as c; c.build_parser(); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd="/").strip() == b"False"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_command_has_help_and_distinct_names(name, capsys):
    with pytest.raises(SystemExit):
        run(name, "--help")
    assert "--device" in capsys.readouterr().out
    names = [part.name for part in (*ALGORITHMS[name].parameters, *ALGORITHMS[name].outputs)]
    assert len(set(names)) == len(names)


def test_several_rasters_get_a_folder_each_and_a_bad_one_stops_nothing(model, chip, tmp_path):
    (bad := tmp_path / "bad.tif").write_text("no raster")
    fill = ["--fill", "constant", "--fill-value", "-20,-25"]
    assert run("occlusion", bad, chip, "--model", model, *fill, "--out", tmp_path / "out") == 1
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["chip"]
    record = json.loads((tmp_path / "out/chip/run.json").read_text())
    assert record["fill_values"] == [-20, -25] and record["seconds"] > 0 and record["format"] == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("text.tif", "cannot be read as a raster"),
        ("missing.tif", "cannot be read as a raster"),
        ("cut.tif", "damaged"),
        ("one.tif", "missing polarisation"),
        ("good.tif --model text.tif", "not a readable ONNX model"),
        ("good.tif --area far.geojson", "covers no pixel"),
        ("good.tif --area text.txt", "cannot be read as polygons"),
        ("good.tif --extent 0,0,1,1", "outside the raster"),
        ("good.tif --size 0", "at least 1"),
        ("good.tif --fill blur", "one of class-mean"),
        ("good.tif --fill constant", "--fill-value"),
        ("good.tif --class snow", "no class 'snow'"),
        ("good.tif --out text.tif/below", "Cannot write"),
        ("huge.vrt --size 1", "the limit is"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(
    model, radar, tmp_path, monkeypatch, capsys, words, message
):
    monkeypatch.chdir(tmp_path)
    good = save(tmp_path / "good.tif", radar, ["VV", "VH"], driver="COG", blocksize=128)
    save(tmp_path / "one.tif", radar[0], ["VV"])
    (tmp_path / "cut.tif").write_bytes(good.read_bytes()[:20_000])
    for name in ("text.tif", "text.txt"):
        (tmp_path / name).write_text("hello")
    (tmp_path / "far.geojson").write_text('{"type": "Point", "coordinates": [16, 40]}')
    bands = "".join(
        f'<VRTRasterBand dataType="Float32"><Description>{name}</Description></VRTRasterBand>'
        for name in ("VV", "VH")
    )
    size = 'rasterXSize="9000" rasterYSize="9000"'
    (tmp_path / "huge.vrt").write_text(f"<VRTDataset {size}>{bands}</VRTDataset>")
    before = set(tmp_path.iterdir())
    assert run("occlusion", "--model", model, "--out", "out", *words.split()) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1
    assert set(tmp_path.iterdir()) == before


def test_an_input_is_never_overwritten(model, radar, tmp_path):
    scene = save(tmp_path / "probability.tif", radar, ["VV", "VH"])
    before = contents(tmp_path)
    with pytest.raises(OutputError, match="is an input"):
        whymap.predict(scene, model=model, out=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("room", [2_000, 80_000])
def test_a_full_disk_leaves_earlier_outputs_intact(model, chip, tmp_path, room):
    whymap.occlusion(chip, model=model, out=tmp_path)
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OutputError, match="free some space"):
            whymap.occlusion(chip, model=model, out=tmp_path, size=16)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before


def test_a_stopped_job_resumes_unless_something_changed(model, radar, tmp_path, monkeypatch):
    scene = save(tmp_path / "a.tif", radar, ["VV", "VH"])
    options, visit = (
        {"model": model, "tile": 32, "fill": "shuffle", "repeats": 2},
        Experiment._visit,
    )

    def interrupt():
        left = iter(range(3))

        def visit_or_stop(*arguments):
            if next(left, None) is None:
                raise KeyboardInterrupt
            return visit(*arguments)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Experiment, "_visit", visit_or_stop)
            whymap.occlusion(scene, **options)

    whole = whymap.occlusion(scene, **options)
    interrupt()
    assert not logged(whymap.occlusion(scene, **options, seed=1), "resuming")
    resumed = whymap.occlusion(scene, **options)
    assert logged(resumed, "Explaining: resuming after 3")
    assert np.array_equal(resumed.read("relevance"), whole.read("relevance"))
    interrupt()
    save(scene, radar + 1, ["VV", "VH"])
    assert not logged(whymap.occlusion(scene, **options), "resuming")

    def triangle(name, east):
        ring = [[14, 44], [east, 44], [14, 46], [14, 44]]
        (tmp_path / name).write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
        return {"area": tmp_path / name}

    options |= triangle("first.geojson", 18)
    interrupt()
    assert not logged(whymap.occlusion(scene, **options | triangle("b.geojson", 19)), "resuming")
    assert logged(whymap.occlusion(scene, **options | triangle("copy.geojson", 18)), "resuming")


def test_blocks_that_cannot_reach_the_area_are_skipped(model, chip):
    area = np.pad(np.ones((8, 8), bool), (0, 88))
    options = {"model": model, "tile": 24, "size": 8, "stride": 8}
    corner, everywhere = (whymap.occlusion(chip, area=a, **options) for a in (area, area | True))
    assert corner.record["passes"]["exact"] * 8 < everywhere.record["passes"]["exact"]


def test_a_terminated_command_leaves_nothing(model, chip, tmp_path):
    words = ["claim", chip, "--model", model, "--cell", "1", "--mode", "full", "--out", "out"]
    with subprocess.Popen(
        [sys.executable, "-m", "whymap", *words], cwd=tmp_path, stdout=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
    assert not list(tmp_path.iterdir())


def test_a_cluster_gives_the_local_result_when_a_worker_is_killed(model, chip):
    import os

    from distributed import LocalCluster

    options = {"model": model, "tile": 16, "size": 8, "fill": "shuffle", "shape": "superpixel"}
    layout = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with LocalCluster(**layout) as cluster, cluster.get_client() as client:
        victims = list(client.run(os.getpid).values())[:1]

        def kill_midway(event):
            if victims and event.get("text", "").startswith("Explaining:"):
                os.kill(victims.pop(), signal.SIGKILL)
                time.sleep(0.1)

        address = cluster.scheduler_address
        remote = whymap.occlusion(chip, scheduler=address, on_event=kill_midway, **options)
    assert not victims
    assert np.array_equal(region_scores(remote), region_scores(whymap.occlusion(chip, **options)))
