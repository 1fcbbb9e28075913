"""Speed against Captum, ONNX Runtime, whole passes and SAHI, all in the same run."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import measuring as m
import numpy as np
import scenes
import torch
from measuring import UNET16, YOLO, Row

import whymap


@functools.cache
def _peer() -> float:
    pixels = m.pixels_of(m.chips(m.NAMED)[0])
    return min(m.onnx_pass(UNET16, pixels), m.captum_pass(m.as_torch(UNET16, (512, 512)), pixels))


def occlusion(work: Path) -> Iterator[Row]:
    """Occlusion with unet16.onnx at 32/16, against the faster of Captum and ONNX Runtime"""
    for chip in m.chips(os.environ.get("CHIPS", "").split(",")):
        exact = whymap.occlusion(chip, model=UNET16)
        if "passes" in exact.record:
            peer, fast = _peer(), whymap.occlusion(chip, model=UNET16, mode="fast")
            yield {
                "chip": m.name_of(chip),
                "water": f"{exact.record['area_pixels'] / 512**2:.1%}",
                "peer s/pass": peer,
                "exact": m.speed_up(exact, peer),
                "fast": m.speed_up(fast, peer),
                "margin": fast.record.get("fast_margin", "ran exact"),
                **m.errors(m.scores(fast), m.scores(exact)),
            }


def small_patches(work: Path) -> Iterator[Row]:
    """Occlusion at 8/8 and CLAIM's defaults with unet16.onnx, against the same peers"""
    for chip in m.chips(os.environ.get("CHIPS", ",".join(m.NAMED)).split(",")):
        peer, options = _peer(), {"model": UNET16, "size": 8}
        fast = whymap.occlusion(chip, mode="fast", stride=8, **options)
        exact = whymap.occlusion(chip, stride=24, **options)  # every ninth region
        claim = whymap.claim(chip, model=UNET16, mode="fast")
        yield {
            "chip": m.name_of(chip),
            "fast 8/8": m.speed_up(fast, peer),
            **m.errors(m.scores(fast).reshape(64, 64)[::3, ::3].ravel(), m.scores(exact)),
            "fast CLAIM": m.speed_up(claim, peer),
            "its own L2 estimate": f"{claim.record.get('fast_error', 0):.2%}",
        }


def claim(work: Path) -> Iterator[Row]:
    """CLAIM's defaults with unet16.onnx, against the same peers"""
    for chip in m.chips(m.NAMED[:1]):
        result = whymap.claim(chip, model=UNET16)
        yield {"chip": m.name_of(chip), "exact": m.speed_up(result, _peer())}


def variants(work: Path) -> Iterator[Row]:
    """The time of a pass with other shapes and fills, relative to squares with the class mean"""
    chip, plain = m.chips(m.NAMED)[0], None
    options = {"model": UNET16, "stride": 32, "repeats": 1}
    whymap.occlusion(chip, model=UNET16, stride=256)  # so that no variant pays for the loading
    fills = [{"fill": fill} for fill in ("class-mean", "local-sample", "patch", "shuffle")]
    for variant in (*fills, {"shape": "superpixel"}):
        result = whymap.occlusion(chip, **options, **variant)
        each = result.record["seconds"] / m.passes(result)
        plain = plain or each
        yield {"variant": next(iter(variant.values())), "relative time": each / plain}


def detections(work: Path) -> Iterator[Row]:
    """Occlusion of detections with seals_yolov9t.onnx, against whole passes"""
    for number, tile in enumerate(scenes.seal_tiles(3, seed=1), 1):
        peer = m.onnx_pass(YOLO, m.pixels_of(tile) / 255)
        exact, fast = (whymap.occlusion(tile, model=YOLO, mode=mode) for mode in ("exact", "fast"))
        yield {
            "tile": number,
            "regions": m.passes(exact),
            "exact": m.speed_up(exact, peer),
            "fast": m.speed_up(fast, peer),
            "margin": fast.record.get("fast_margin", "ran exact"),
            **m.errors(m.scores(fast), m.scores(exact)),
        }


def _networks() -> Iterator[tuple[str, torch.nn.Module]]:
    import segmentation_models_pytorch as smp

    from whymap.engine.training.unet import UNet

    torch.manual_seed(0)
    common = {"encoder_weights": None, "in_channels": 2, "classes": 2}
    yield "U-Net, width 64", UNet(2, 2, 64)
    yield "ResNet-34 U-Net", smp.Unet("resnet34", **common)
    yield "EfficientNet-B0 U-Net", smp.Unet("efficientnet-b0", **common)
    yield "DeepLabV3+, ResNet-34", smp.DeepLabV3Plus("resnet34", **common)


def _fit_briefly(network: torch.nn.Module, image: np.ndarray, water: np.ndarray) -> None:
    """Random weights make a chaotic network, which no user has."""
    rng, optimiser = (
        np.random.default_rng(0),
        torch.optim.Adam(network.parameters(), 2e-3, fused=True),
    )
    for _ in range(40):
        crops = [np.s_[..., y : y + 64, x : x + 64] for y, x in rng.integers(448, size=(4, 2))]
        x, y = (torch.tensor(np.stack([whole[c] for c in crops])) for whole in (image, water))
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(x), y.long()).backward()
        optimiser.step()


def networks(work: Path) -> Iterator[Row]:
    """Other networks, briefly trained, at 32/48 (exact: 32/96), against whole passes"""
    from whymap.models.loading import load_model
    from whymap.models.torch_backend import export_onnx

    pixels = m.pixels_of(m.chips(m.NAMED)[0])
    image, water = (pixels + 15) / 5, pixels[1] < -22
    for name, network in _networks():
        if os.environ.get("NETWORK", "") not in name:
            continue
        _fit_briefly(network, image, water)
        stored = work / "network.onnx"
        stored.write_bytes(export_onnx(network.eval(), (1, 2, 512, 512)).SerializeToString())
        for form, model in (("ONNX", stored), ("Torch", network)):
            options = {"model": model, "area": water, "fill": "minimum", "tile": 512}
            whole = functools.partial(load_model(model).run, image[None])
            each = min(m.seconds(whole) for _ in range(2))
            exact = whymap.occlusion(image, stride=96, **options)  # every fourth region
            fast = whymap.occlusion(image, mode="fast", stride=48, **options)
            yield {
                "network": name,
                "input": form,
                "exact": f"{m.speed_up(exact, each)} ({exact.record['mode']})",
                "fast": f"{m.speed_up(fast, each)} ({fast.record['mode']})",
                **m.errors(m.scores(fast).reshape(11, 11)[::2, ::2].ravel(), m.scores(exact)),
            }


def tiling(work: Path) -> Iterator[Row]:
    """Prediction and detection on large rasters"""
    pixels = np.tile(m.pixels_of(m.chips(m.NAMED)[0]), (1, 8, 8))
    result = whymap.predict(scenes.save(work / "large.tif", pixels), model=UNET16)
    own = 16 * m.onnx_pass(UNET16, pixels[:, :1024, :1024])
    ratio = f"{result.record['seconds'] / own:.2f} of the time"
    yield {"job": "predict, 4,096 px", "peer": "the model on the same pixels", "ratio": ratio}
    mosaic = scenes.save(work / "mosaic.tif", scenes.seal_mosaic(6, 6), photometric="rgb")
    result, (seconds, count) = whymap.detect(mosaic, model=YOLO), _sahi(mosaic)
    yield {
        "job": f"detect, 3,840 px, {result.record['count']} found",
        "peer": f"SAHI, {count} found",
        "ratio": f"{seconds / result.record['seconds']:.2f}x faster",
    }


def _sahi(mosaic: Path) -> tuple[float, int]:
    os.environ["YOLO_AUTOINSTALL"] = "false"
    os.environ["YOLO_OFFLINE"] = "true"
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained("ultralytics", str(YOLO), confidence_threshold=0.4)
    options = {"perform_standard_pred": False, "verbose": 0}
    found = []
    with warnings.catch_warnings(action="ignore"):
        seconds = m.seconds(
            lambda: found.extend(
                get_sliced_prediction(
                    str(mosaic), model, 640, 640, 0.2, 0.2, **options
                ).object_prediction_list
            )
        )
    return seconds, len(found)
