"""Memory and time as scenes grow, and the cost of each interface."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import measuring as m
import numpy as np
import rasterio
import scenes
from measuring import Row
from qgis_profile import Profile

import whymap


def repeated(source: Path, rows: int, columns: int, target: Path) -> Path:
    """A VRT that repeats a raster until it has this size."""
    with rasterio.open(source) as chip:
        size = f'xSize="{chip.width}" ySize="{chip.height}"'
        kind = "Byte" if chip.dtypes[0] == "uint8" else "Float32"
        bands = [
            f'<VRTRasterBand dataType="{kind}"><Description>{name or ""}</Description>'
            + "".join(
                f"<SimpleSource><SourceFilename>{escape(str(source))}</SourceFilename>"
                f'<SourceBand>{band}</SourceBand><SrcRect xOff="0" yOff="0" {size}/>'
                f'<DstRect xOff="{left}" yOff="{top}" {size}/></SimpleSource>'
                for top in range(0, rows, chip.height)
                for left in range(0, columns, chip.width)
            )
            + "</VRTRasterBand>"
            for band, name in enumerate(chip.descriptions, 1)
        ]
    head = f'<VRTDataset rasterXSize="{columns}" rasterYSize="{rows}">'
    target.write_text(head + "".join(bands) + "</VRTDataset>")
    return target


def whole_scene(work: Path) -> Iterator[Row]:
    """A whole Sentinel-1 scene with the bundled flood model"""
    done = m.command(work, "predict", repeated(m.chips(m.NAMED)[0], 17_000, 25_000, work / "a.vrt"))
    yield {
        "job": "predict, 25,000 x 17,000",
        "seconds": round(done.record["seconds"]),
        **m.peaks(done),
    }


def growth(work: Path) -> Iterator[Row]:
    """Each method on a scene and on one ten times its size, with the bundled models"""
    tile = scenes.save(work / "tile.tif", scenes.seal_mosaic(1, 1), photometric="rgb")
    chip, scene = m.chips(m.NAMED)[0], work / "scene.vrt"
    jobs: dict[str, tuple[Path, int, dict[str, Any]]] = {
        "predict": (chip, 3200, {}),
        "occlusion": (chip, 1000, {"stride": 64, "mode": "fast"}),
        "claim": (chip, 1000, {"cell": 64, "mode": "fast"}),
        "faithfulness": (chip, 1000, {"points": 2, "relevance": scene}),
        "detect": (tile, 2560, {}),
        "counterfactual": (tile, 1280, {}),
    }
    for name, (source, side, options) in jobs.items():
        small, large = (
            m.command(work, name, repeated(source, a * side, b * side, scene), **options)
            for a, b in ((1, 1), (2, 5))
        )
        growth = f"{large.record['seconds'] / small.record['seconds']:.1f}x"
        yield {"job": name, "side": side, "time": growth, **m.peaks(small, large)}


def _radar(work: Path, side: int) -> tuple[Path, Path]:
    """Different chips laid side by side, and labels from a threshold."""
    chips = [p for p in map(m.pixels_of, m.chips([*m.NAMED, ""])) if p.shape == (2, 512, 512)]
    count, chosen = -(-side // 512), itertools.cycle(chips)
    pixels = np.block([[next(chosen) for _ in range(count)] for _ in range(count)])[:, :side, :side]
    labels = scenes.save(work / f"labels{side}.tif", (pixels[1] < -22).astype(np.uint8))
    return scenes.save(work / f"radar{side}.tif", pixels, ["VV", "VH"], compress="deflate"), labels


def _inputs(work: Path, name: str, side: int) -> tuple[Path, dict[str, Any]]:
    if name in ("detect", "counterfactual"):
        pixels = scenes.seal_mosaic(side // 640, side // 640)
        return scenes.save(work / f"drone{side}.tif", pixels, photometric="rgb"), {}
    radar, labels = _radar(work, side)
    return radar, {"faithfulness": {"relevance": radar}, "train": {"labels": labels}}.get(name, {})


def interfaces(work: Path) -> Iterator[Row]:
    """Each job through each interface, with the bundled models; the toolbox less its own start"""
    profile, fast = Profile(work / "qgis"), {"mode": "fast"}
    idle = min(m.seconds(lambda: profile.start("qgis_process", "list")) for _ in range(2))
    jobs: dict[str, tuple[int, int, dict[str, Any]]] = {
        "predict": (256, 4096, {}),
        "detect": (640, 6400, {}),
        "occlusion": (256, 1536, {"stride": 32, **fast}),
        "claim": (256, 1536, {"cell": 32, **fast}),
        "counterfactual": (640, 2560, {}),
        "faithfulness": (256, 1536, {"points": 4}),
        "compare": (
            256,
            1024,
            {"sizes": 32, "strides": 32, "shapes": "square", "points": 2, **fast},
        ),
        "scenes": (256, 1536, {"chip": 256, "points": 4, **fast}),
        "train": (256, 4096, {"steps": 20, "width": 4}),
    }
    for name, (*sides, settings) in jobs.items():
        raster, files = _inputs(work, name, sides[0] * 2)
        whymap.run(name, raster, **settings, **files)  # so that Python is warm, on other pixels
        for side in sides:
            raster, files = _inputs(work, name, side)
            options = {**settings, **files}
            upper = {key.upper(): value for key, value in options.items()}
            python = m.seconds(partial(whymap.run, name, raster, **options))
            command = m.command(work, name, raster, **options)
            toolbox = m.seconds(partial(profile.run, name, INPUT=raster, **upper))
            yield {
                "job": name,
                "side": side,
                "warm Python, s": python,
                "command, s": command.wall_seconds,
                "toolbox, s": toolbox - idle,
                **m.peaks(command),
            }
