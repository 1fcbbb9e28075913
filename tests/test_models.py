"""Model files, their cards and other tools' metadata."""

import json
import pickle
import re
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import logged, probabilities, region_scores, relative_error, to_onnx
from onnxruntime.quantization import quantize_dynamic
from scenes import save, simulated_colony, simulated_flood
from test_runners import Step
from torch import nn

import whymap
from whymap.errors import ModelError
from whymap.models.exported_program import ExportedProgram


def exported(net, folder):
    sizes = {axis: 2 * torch.export.Dim(f"n{axis}", min=4, max=999) for axis in (2, 3)}
    program = torch.export.export(net, (torch.zeros(1, 2, 32, 32),), dynamic_shapes=[sizes])
    torch.export.save(program, folder / "m.pt2")
    return folder / "m.pt2"


def scripted(net, folder):
    torch.jit.trace(net, torch.zeros(1, 2, 32, 32)).save(folder / "m.pt")
    return folder / "m.pt"


def wrapped(function, **options):
    return lambda net, folder: to_onnx(Step(function, net), folder / "m.onnx", **options)


FORMS = {
    "module": lambda net, _: net,
    "function": lambda net, _: lambda batch: net(torch.tensor(batch)).detach().numpy(),
    "exported": exported,
    "torchscript": scripted,
    "softmax": wrapped(lambda x, f: f(x).softmax(1)),
    "log-softmax": wrapped(lambda x, f: f(x).log_softmax(1)),
    "one logit": wrapped(lambda x, f: f(x)[:, 1:] - f(x)[:, :1]),
    "sigmoid": wrapped(lambda x, f: (f(x)[:, 1] - f(x)[:, 0]).sigmoid()),
    "fixed size and batch": wrapped(lambda x, f: f(x), shape=(3, 2, 96, 96), free=()),
    "nhwc": wrapped(
        lambda x, f: f(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
        shape=(1, 32, 32, 2),
        free=(0, 1, 2),
    ),
    "two outputs": wrapped(lambda x, f: (f(x), x.mean((2, 3)))),
    "external": wrapped(
        lambda x, f: f(x), save_as_external_data=True, size_threshold=200, location="m.onnx.data"
    ),
    "float16": wrapped(lambda x, f: f(x.float()).half(), example=torch.zeros(1, 2, 32, 32).half()),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same(net, model, radar, chip, tmp_path, form):
    result = whymap.occlusion(chip, model=FORMS[form](net, tmp_path), size=16, stride=16)
    expected = whymap.occlusion(chip, model=model, size=16, stride=16, mode="full")
    tolerance = 2e-2 if form == "float16" else 1e-3
    assert np.allclose(result.read("probability"), probabilities(net, radar), atol=tolerance / 10)
    assert relative_error(region_scores(result), region_scores(expected)) < tolerance
    assert result.record["mode"] == ("full" if form == "function" else "exact")


def test_a_quantised_model_runs_in_whole_passes(net, model, radar, chip, tmp_path):
    quantize_dynamic(model, tmp_path / "q.onnx")
    result = whymap.occlusion(chip, model=tmp_path / "q.onnx", stride=32)
    assert abs(result.read("probability") - probabilities(net, radar)).mean() < 0.01
    assert logged(result, "quantised")


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_a_checkpoint_is_refused_and_never_unpickled(chip, tmp_path):
    torch.save({"weights": Trap(tmp_path / "ran")}, tmp_path / "best.pt")
    (tmp_path / "old.pth").write_bytes(pickle.dumps(Trap(tmp_path / "ran")))
    for name in ("best.pt", "old.pth"):
        with pytest.raises(ModelError, match=r"torch\.onnx\.export"):
            whymap.predict(chip, model=tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_deepness_metadata(tmp_path):
    net, rgb, mean = nn.Conv2d(3, 2, 1), simulated_colony(224), [0.4, 0.5, 0.6]
    stated = {
        "model_type": "Segmentor",
        "class_names": {"1": "road", "0": "other"},
        "resolution": 1000,
        "tiles_size": 64,
        "standardization_mean": mean,
        "standardization_std": [0.2] * 3,
    }
    metadata = {key: json.dumps(value) for key, value in stated.items()}
    model = to_onnx(net, tmp_path / "m.onnx", (1, 3, 8, 8), metadata=metadata)
    result = whymap.predict(save(tmp_path / "a.tif", rgb), model=model)
    expected = probabilities(net, (rgb / 255 - np.array(mean)[:, None, None]) / 0.2)
    assert np.allclose(result.read("probability"), expected, atol=1e-5)
    card = result.record["model"]
    assert (card["resolution"], card["tile"], card["classes"]) == (10, 64, ["other", "road"])


def test_a_stac_item_beside_the_model(net, radar, chip, tmp_path):
    model = to_onnx(net, tmp_path / "m.onnx")
    scaling = [
        {"type": "z-score", "mean": -1, "stddev": 2},
        {"type": "min-max", "minimum": -3, "maximum": -2},
    ]
    source = {"bands": ["VH", {"name": "VV"}], "value_scaling": scaling}
    model.with_suffix(".json").write_text(json.dumps({"properties": {"mlm:input": [source]}}))
    expected = probabilities(net, np.stack([(radar[1] + 1) / 2, radar[0] + 3]))
    assert np.allclose(whymap.predict(chip, model=model).read("probability"), expected, atol=1e-5)
    scaling[0] = {"type": "processing", "format": "python", "expression": "exit()"}
    model.with_suffix(".json").write_text(json.dumps({"properties": {"mlm:input": [source]}}))
    with pytest.raises(ModelError, match="does not run"):
        whymap.predict(chip, model=model)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_version_1_card_beside_the_model_and_an_override(net, radar, chip, tmp_path, encoding):
    model = to_onnx(net, tmp_path / "m.onnx")
    card = '{"whymap_card": 1, "classes": ["sec", "inondé"],\r\n"mean": [5], "std": [2, 3]}'
    model.with_suffix(".json").write_text(card, encoding)
    result = whymap.predict(chip, model=model, mean=1)
    expected = probabilities(net, (radar - 1) / np.array([2, 3])[:, None, None])
    assert np.allclose(result.read("probability"), expected, atol=1e-5)
    assert "inondé" in result.record["message"]


@pytest.mark.parametrize(
    ("card", "message"),
    [
        ('{"whymap_card": 2}', "upgrade"),
        ('{"meen": [1]}', "unknown field 'meen'"),
        ('{"mean": [1, 2, 3]}', "one for each band"),
        ('{"std": [0]}', "above 0"),
        ('{"classes": ["a", "b", "c"]}', "names 3 classes"),
        ('{"task": "detection"}', "not that of a detection"),
        ("{", "not a readable model card"),
    ],
)
def test_a_bad_card_is_refused(model, tmp_path, card, message):
    (tmp_path / "card.json").write_text(card)
    with pytest.raises(ModelError, match=message):
        whymap.inspect(model, card=tmp_path / "card.json")


def test_ultralytics_metadata_is_never_evaluated(net, tmp_path):
    metadata = {"stride": "32", "names": f"open({str(tmp_path / 'ran')!r}, 'w')"}
    with pytest.raises(ModelError, match="malformed"):
        whymap.inspect(to_onnx(net, tmp_path / "m.onnx", metadata=metadata))
    assert not (tmp_path / "ran").exists()


def test_inspect_finds_the_receptive_field(net, model):
    pixels = torch.randn(1, 2, 32, 32, requires_grad=True)
    smooth = (
        torch.nn.functional.avg_pool2d
    )  # so that the gradient reaches every pixel that can count
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.nn.functional, "max_pool2d", smooth)
        net(pixels - 18)[0, 1, 16, 16].backward()
    understood = whymap.inspect(model).record["understood"]
    assert understood["receptive_field"] == f"{int(pixels.grad.any(1).any(1).sum())} px"
    assert understood["incremental_runner"].startswith("applies")


def test_real_models(data, tmp_path):
    for path in [*data.glob("models/deepness/**/*.onnx"), data / "models/dianna_mnist.onnx"]:
        bands = int(whymap.inspect(path).record["understood"]["input"].split()[0])
        side = 28 if "mnist" in path.name else 224
        picture = simulated_colony(224)[:bands, :side, :side]
        options = {"size": side // 2, "stride": side, "fill": "minimum", "area": picture[0] > 0}
        result = whymap.occlusion(picture, model=path, **options)
        assert np.isfinite(result.read("probability")).all(), path
        assert np.isfinite(result.read("relevance", 1)).all(), path


def test_the_manuals_path_from_pytorch_to_a_map(tmp_path):
    page = (Path(__file__).parents[1] / "docs/models.md").read_text("utf-8")
    section = page.split("## From PyTorch to a map")[1].split("\n## ")[0]
    save(tmp_path / "scene.tif", simulated_flood(96)[0], ["VV", "VH"])
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", section, re.DOTALL):
        command = [sys.executable, "-c", code] if language == "python" else ["sh", "-ec", code]
        subprocess.run(command, cwd=tmp_path, check=True, env={"PATH": path})
    assert json.loads((tmp_path / "explained/run.json").read_text())["mode"] == "exact"


def test_an_exported_program_frees_its_activations_as_it_goes(tmp_path):
    layers = torch.nn.Sequential(*(torch.nn.Conv2d(2, 2, 1) for _ in range(12)))
    image, made, alive = torch.zeros(1, 2, 8, 8), [], []
    torch.export.save(torch.export.export(layers, (image,)), tmp_path / "m.pt2")
    program = ExportedProgram(tmp_path / "m.pt2")

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            if isinstance(result, torch.Tensor):
                made.append(weakref.ref(result))
                alive.append(sum(ref() is not None for ref in made))
            return result

    with Watch():
        program(image)
    assert len(made) == 12 and max(alive) == 2
    assert not any(ref() is not None for ref in made)
