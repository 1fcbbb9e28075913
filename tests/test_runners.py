"""`exact` and `fast` against whole passes."""

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from helpers import logged, region_scores, relative_error, to_onnx
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scenes import simulated_flood
from scipy.stats import spearmanr
from torch import nn

import whymap
from whymap.errors import ModelError
from whymap.models.batching import Batcher
from whymap.models.edits import CutEdits, Edit, MadeEdits
from whymap.models.full_runner import FullRunner
from whymap.models.incremental import winograd
from whymap.models.incremental.activations import Program
from whymap.models.incremental.patches import Anchors, Patch
from whymap.models.incremental.runner import IncrementalRunner
from whymap.models.loading import load_model
from whymap.models.scores import MapScore
from whymap.window import Window

C = 4


class Step(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def conv(inputs=C, kernel=3, **more):
    return nn.Conv2d(inputs, C, kernel, **{"padding": "same", **more})


LAYERS = {
    "convolution": conv,
    "wide": lambda: conv(kernel=(1, 5)),
    "dilated": lambda: conv(dilation=2),
    "grouped": lambda: conv(groups=2),
    "depthwise": lambda: conv(groups=C),
    "reflected": lambda: conv(padding_mode="reflect"),
    "replicated": lambda: conv(padding_mode="replicate"),
    "padded": lambda: nn.Sequential(nn.ConstantPad2d((2, 0, 0, 2), 0.5), conv(padding=0)),
    "max": lambda: nn.MaxPool2d(3, 1, 1),
    "mean": lambda: nn.AvgPool2d(3, 1, 1, count_include_pad=False),
    "norm": lambda: nn.BatchNorm2d(C),
    "instance norm": lambda: nn.InstanceNorm2d(C),
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "silu": nn.SiLU,
    "gelu": nn.GELU,
    "prelu": lambda: nn.PReLU(C),
    "hardswish": nn.Hardswish,
    "split": lambda: Step(lambda x: torch.cat(x.chunk(2, 1)[::-1], 1)),
    "square": lambda: Step(lambda x: x * x + x),
    "excitation": lambda: Step(lambda x, c: x * c(x.mean((2, 3), True)).sigmoid(), conv(kernel=1)),
    "foreign": lambda: Step(torch.sin),
}
DOWN = [
    lambda: nn.MaxPool2d(2),
    lambda: nn.MaxPool2d(3, 2, 1),
    lambda: nn.AvgPool2d(2),
    lambda: conv(stride=2, padding=1),
    lambda: Step(lambda x: x[..., 1::2, ::2]),
]
UP = [
    lambda: nn.ConvTranspose2d(C, C, 2, 2),
    lambda: nn.ConvTranspose2d(C, C, 3, 2, 1, 1),
    lambda: nn.ConvTranspose2d(C, C, 4, 2, 1),
    lambda: nn.Upsample(scale_factor=2),
    lambda: nn.Upsample(scale_factor=2, mode="bilinear"),
    lambda: nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
]
JOINS = {
    "add": lambda inner: Step(lambda x, f: x + f(x), inner),
    "multiply": lambda inner: Step(lambda x, f: f(x).sigmoid() * x, inner),
    "concat": lambda inner: Step(lambda x, f, c: c(torch.cat([f(x), x], 1)), inner, conv(2 * C)),
}


def random_block(rng, depth):
    def pick(choices):
        return choices[rng.integers(len(choices))]

    parts = [pick(list(LAYERS.values()))() for _ in range(rng.integers(1, 4))]
    if depth:
        inner = nn.Sequential(pick(DOWN)(), random_block(rng, depth - 1), pick(UP)())
        parts.insert(rng.integers(len(parts) + 1), pick(list(JOINS.values()))(inner))
    return nn.Sequential(*parts)


def random_case(seed, strength):
    """An incremental runner, a full one and some edits, for a random graph."""
    rng, size = np.random.default_rng(seed), (48, 64)
    torch.manual_seed(seed)
    net = nn.Sequential(conv(2), random_block(rng, rng.integers(3)), conv(kernel=1))
    model, pixels = load_model(net, "cpu"), rng.standard_normal((2, *size), np.float32)
    area = rng.random(size) < 0.5
    area[:, rng.integers(20, 64) :] = False
    score = MapScore(model, 1, area, model.layout(size), bool(rng.integers(2)))
    corners = rng.integers(0, size, (12, 2))
    boxes = np.hstack([corners, np.minimum(corners + rng.integers(1, 10, (12, 2)), size)])
    windows = [Window(*box) for box in boxes.tolist()]
    changes = [strength * rng.standard_normal((2, *w.shape), np.float32) for w in windows]
    edits = [Edit(w, c, np.ones(w.shape, bool)) for w, c in zip(windows, changes, strict=True)]
    runner = IncrementalRunner(Program(model.graph(size), "cpu"), pixels, score)
    return (
        runner,
        FullRunner(model, pixels, score),
        MadeEdits(boxes, np.arange(12), edits.__getitem__, near=np.ones((12, 1), bool)),
    )


@settings(max_examples=40)
@given(st.integers(0, 10**6))
def test_exact_equals_full_on_random_graphs(seed):
    *ways, edits = random_case(seed, 3)
    found, expected = (way.drops(edits, lambda _: None) for way in ways)
    assert np.linalg.norm(found - expected) <= 1e-3 * np.linalg.norm(expected) + 2e-5


@settings(max_examples=30)
@given(st.integers(0, 10**6))
def test_capped_windows_are_right_to_first_order(seed):
    runner, _, edits = random_case(seed, 0.003)
    assume(runner.has_gradients)
    runner.score._skip_region = False  # the gradient is that of the whole area
    expected = runner.drops(edits, lambda _: None)
    found, _ = runner.estimates(edits, lambda _: None, margin=0)
    assert np.linalg.norm(found - expected) <= 0.02 * np.linalg.norm(expected) + 5e-6


def test_exact_equals_full_on_unet16(data):
    options = {"model": data / "models/unet16.onnx", "stride": 128}
    chip = data / "sen1floods11/S1Hand/India_900498_S1Hand.tif"
    exact, full = (whymap.occlusion(chip, mode=mode, **options) for mode in ("exact", "full"))
    assert (exact.record["mode"], full.record["mode"]) == ("exact", "full")
    assert relative_error(region_scores(exact), region_scores(full)) < 1e-3


def test_exact_equals_full_on_a_resnet_unet():
    torch.manual_seed(0)
    net = smp.Unet("resnet18", 4, None, decoder_channels=(16, 16, 8, 8), in_channels=2, classes=2)
    pixels = simulated_flood(384)[0] / 10
    options = {"model": net, "size": 16, "stride": 150, "fill": "minimum", "area": pixels[0] < -1.6}
    exact, full = (whymap.occlusion(pixels, mode=mode, **options) for mode in ("exact", "full"))
    assert exact.record["mode"] == "exact"
    assert relative_error(region_scores(exact), region_scores(full)) < 1e-3


def test_fast_stays_within_its_bounds_and_records_its_error():
    pixels = simulated_flood(256)[0]
    fast, exact = (whymap.occlusion(pixels, size=16, stride=16, mode=m) for m in ("fast", "exact"))
    assert fast.record["mode"] == "fast" and fast.record["fast_error"] < 0.02
    assert relative_error(region_scores(fast), region_scores(exact)) < 0.02
    assert spearmanr(region_scores(fast), region_scores(exact))[0] > 0.99


def test_fast_takes_a_network_that_mixes_the_whole_image(radar):
    torch.manual_seed(0)
    net = nn.Sequential(conv(2), LAYERS["excitation"](), conv(), nn.SiLU(), conv(), conv(kernel=1))
    options = {"model": net, "size": 8, "stride": 8, "fill": "minimum", "area": radar[0] < -15}
    fast, exact = (whymap.occlusion(radar / 10, mode=m, **options) for m in ("fast", "exact"))
    assert (fast.record["mode"], exact.record["mode"]) == ("fast", "full")
    assert relative_error(region_scores(fast), region_scores(exact)) < 0.02


def test_fast_gives_up_on_a_chaotic_network(radar):
    torch.manual_seed(0)
    layers = [part for _ in range(16) for part in (conv(dilation=3), nn.Tanh())]
    net = nn.Sequential(conv(2), *layers, conv(kernel=1))
    for layer in layers[::2]:
        layer.weight.data *= 12
    options = {"model": net, "size": 8, "stride": 8, "fill": "minimum", "area": radar[0] < -15}
    fast, full = (whymap.occlusion(radar / 10, mode=m, **options) for m in ("fast", "full"))
    assert logged(fast, "No margin was accurate enough") and fast.record["mode"] != "fast"
    assert relative_error(region_scores(fast), region_scores(full)) < 0.02  # chaos swells rounding


def test_without_gradients_fast_runs_exact(net, radar, tmp_path):
    model = to_onnx(nn.Sequential(net, Step(torch.atan)), tmp_path / "m.onnx")
    result = whymap.occlusion(radar, model=model, size=8, stride=8, mode="fast")
    assert result.record["mode"] == "exact" and logged(result, "no gradients")


def test_a_batch_that_does_not_fit_shrinks():
    def work(part):
        if part.stop - part.start > 3:
            raise RuntimeError("CUDA out of memory.")
        return list(range(part.start, part.stop))

    assert sum(Batcher(16).map(work, 20), []) == list(range(20))
    with pytest.raises(ModelError, match="smaller tile"):
        Batcher(4).map(lambda part: bytearray(1 << 50), 4)


@pytest.mark.skipif(torch.cuda.is_available(), reason="There is a GPU.")
def test_cuda_without_a_gpu_is_an_error(net, model, chip):
    for source in (net, model):
        with pytest.raises(ModelError, match="No CUDA GPU"):
            whymap.predict(chip, model=source, device="cuda")
    assert logged(whymap.predict(chip, model=model), "on device cpu")


def test_a_model_with_a_coarse_output(radar):
    torch.manual_seed(0)
    net = Step(lambda x, c: c(F.avg_pool2d(x / 10, 4)), conv(2))
    options = {"model": net, "size": 10, "stride": 9, "fill": "minimum", "area": radar[0] < -15}
    exact, full = (whymap.occlusion(radar, mode=mode, **options) for mode in ("exact", "full"))
    assert exact.record["mode"] == "exact"
    assert relative_error(region_scores(exact), region_scores(full)) < 1e-3


@settings(max_examples=25)
@given(st.sampled_from([2, 3]), st.tuples(*[st.integers(-3, 3)] * 2), st.integers(3, 45))
def test_winograd_equals_a_plain_convolution(taps, corner, side):
    torch.manual_seed(side)
    weight, values = torch.randn(5, 3, taps, taps), torch.randn(7, 3, 30, 11)
    patch = Patch(values, Anchors(np.zeros((7, 2), int)), Window(0, 0, 30, 11))
    read = Window(0, 0, side, 9).shift(*corner)
    expected = F.conv2d(patch.over(read).double(), weight.double())
    assert torch.allclose(winograd.Winograd(weight)(patch, read).double(), expected, atol=1e-4)


def test_exact_equals_full_with_winograd(radar, monkeypatch):
    monkeypatch.setattr(winograd, "WORTHWHILE_SHARE", 2)
    torch.manual_seed(0)
    wide = [nn.Conv2d(2, 128, 3, 2, 1), nn.ReLU(), nn.Conv2d(128, 128, 3, padding=1), nn.ReLU()]
    net = nn.Sequential(*wide, nn.Upsample(scale_factor=2), nn.Conv2d(128, 64, 3, padding=1))
    model, pixels = load_model(net.append(conv(64, 1)), "cpu"), radar[:, :64, :64] / 10
    score = MapScore(model, 1, np.ones((64, 64), bool), model.layout((64, 64)), False)
    boxes = np.array([[n, 54 - n, n + 10, 64 - n] for n in range(0, 56, 2)])
    layers, near = np.ones((1, 64, 64, 3), np.float32), np.ones((len(boxes), 1), bool)
    edits = CutEdits(boxes, np.zeros(len(boxes), int), layers, near=near)
    program = Program(model.graph((64, 64)), "cpu")
    ways = IncrementalRunner(program, pixels, score), FullRunner(model, pixels, score)
    assert relative_error(*(way.drops(edits, lambda _: None) for way in ways)) < 1e-4
    assert len(program._winograd) == 2
