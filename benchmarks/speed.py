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
from measuring import UNET16, YOLO, Row

import whymap


@functools.cache
def _captum() -> float:
    return m.captum_pass(m.as_torch(UNET16, (512, 512)), m.pixels_of(m.chips(m.NAMED)[0]))


def _peer(chip: Path) -> float:
    return min(m.onnx_pass(UNET16, m.pixels_of(chip)), _captum())


def _chips_with_water() -> Iterator[Path]:
    for chip in m.chips(os.environ.get("CHIPS", "").split(",")):
        if (whymap.predict(chip, model=UNET16).read("classes") == 1).any():
            yield chip


def occlusion(work: Path) -> Iterator[Row]:
    """Occlusion with unet16.onnx at 32/16, against the faster of Captum and ONNX Runtime"""
    for chip in _chips_with_water():
        exact = m.command(work, "occlusion", chip, model=UNET16)
        peer, fast = _peer(chip), m.command(work, "occlusion", chip, model=UNET16, mode="fast")
        yield {
            "chip": m.name_of(chip),
            "water": f"{exact.record['area_pixels'] / 512**2:.1%}",
            "peer s/pass": peer,
            "exact": m.speed_up(exact, peer),
            "fast": m.speed_up(fast, peer),
            "margin": fast.record.get("fast_margin", "ran exact"),
            **m.errors(m.scores(fast), m.scores(exact)),
            **m.peaks(exact, fast),
        }


def small_patches(work: Path) -> Iterator[Row]:
    """Occlusion at 8/8 and CLAIM's defaults with unet16.onnx, against the same peers"""
    for chip in _chips_with_water():
        peer, options = _peer(chip), {"model": UNET16, "size": 8}
        fast = m.command(work, "occlusion", chip, mode="fast", stride=8, **options)
        exact = whymap.occlusion(chip, stride=24, **options)  # every ninth region
        claim = m.command(work, "claim", chip, model=UNET16, mode="fast")
        yield {
            "chip": m.name_of(chip),
            "fast 8/8": m.speed_up(fast, peer),
            **m.errors(
                m.scores(fast, 64**2).reshape(64, 64)[::3, ::3].ravel(), m.scores(exact, 22**2)
            ),
            "fast CLAIM": m.speed_up(claim, peer),
            "its own L2 estimate": f"{claim.record.get('fast_error', 0):.2%}",
            **m.peaks(fast, claim),
        }


def claim(work: Path) -> Iterator[Row]:
    """CLAIM's defaults with unet16.onnx, against the same peers"""
    for chip in m.chips(m.NAMED[:1]):
        result = m.command(work, "claim", chip, model=UNET16)
        yield {"chip": m.name_of(chip), "exact": m.speed_up(result, _peer(chip)), **m.peaks(result)}


def variants(work: Path) -> Iterator[Row]:
    """The time of a pass with other shapes and fills, relative to squares with the class mean"""
    chip, plain = m.chips(m.NAMED)[0], None
    fills = [{"fill": fill} for fill in ("class-mean", "local-sample", "patch", "shuffle")]
    for variant in (*fills, {"shape": "superpixel"}):
        result = m.command(work, "occlusion", chip, model=UNET16, stride=32, repeats=1, **variant)
        each = result.record["seconds"] / m.passes(result)
        plain = plain or each
        name = next(iter(variant.values()))
        yield {"variant": name, "relative time": each / plain, **m.peaks(result)}


def detections(work: Path) -> Iterator[Row]:
    """Occlusion of detections with seals_yolov9t.onnx, against whole passes"""
    for number, tile in enumerate(scenes.seal_tiles(3, seed=2), 1):
        peer = m.onnx_pass(YOLO, m.pixels_of(tile) / 255)
        exact, fast = (
            m.command(work, "occlusion", tile, model=YOLO, mode=mode) for mode in ("exact", "fast")
        )
        yield {
            "tile": number,
            "regions": m.passes(exact),
            "exact": m.speed_up(exact, peer),
            "fast": m.speed_up(fast, peer),
            "margin": fast.record.get("fast_margin", "ran exact"),
            **m.errors(m.scores(fast), m.scores(exact)),
            **m.peaks(exact, fast),
        }


def tiling(work: Path) -> Iterator[Row]:
    """Prediction and detection on large rasters"""
    pixels = np.tile(m.pixels_of(m.chips(m.NAMED)[0]), (1, 8, 8))
    result = m.command(work, "predict", scenes.save(work / "large.tif", pixels), model=UNET16)
    own = 16 * m.onnx_pass(UNET16, pixels[:, :1024, :1024])
    ratio = f"{result.record['seconds'] / own:.2f} of the time"
    yield {
        "job": "predict, 4,096 px",
        "peer": "the model on the same pixels",
        "ratio": ratio,
        **m.peaks(result),
    }
    mosaic = scenes.save(work / "mosaic.tif", scenes.seal_mosaic(6, 6), photometric="rgb")
    result, (seconds, count) = m.command(work, "detect", mosaic, model=YOLO), _sahi(mosaic)
    yield {
        "job": f"detect, 3,840 px, {result.record['count']} found",
        "peer": f"SAHI, {count} found",
        "ratio": f"{seconds / result.record['seconds']:.2f}x faster",
        **m.peaks(result),
    }


def _sahi(mosaic: Path) -> tuple[float, int]:
    os.environ["YOLO_AUTOINSTALL"] = "false"
    os.environ["YOLO_OFFLINE"] = "true"
    import torchvision  # noqa: F401  (or SAHI would load it while it is timed)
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
