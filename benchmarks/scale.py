"""Memory and time as scenes grow, and the cost of each interface."""

from __future__ import annotations

import json
from collections.abc import Iterator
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


def _measured(work: Path, *words: Any) -> tuple[float, int]:
    _, megabytes = m.command(*words, "--out", work / "out")
    return json.loads((work / "out" / "run.json").read_text())["seconds"], megabytes


def whole_scene(work: Path) -> Iterator[Row]:
    """A whole Sentinel-1 scene with the bundled flood model"""
    scene = repeated(m.chips(m.NAMED)[0], 17_000, 25_000, work / "scene.vrt")
    seconds, megabytes = _measured(work, "predict", scene)
    yield {"job": "predict, 25,000 x 17,000", "seconds": round(seconds), "peak MB": megabytes}


def growth(work: Path) -> Iterator[Row]:
    """Each method on a scene and on one ten times its size, with the bundled models"""
    tile = scenes.save(work / "tile.tif", scenes.seal_mosaic(1, 1), photometric="rgb")
    chip, fast = m.chips(m.NAMED)[0], ["--mode", "fast"]
    jobs = {
        "predict": (chip, 3200, []),
        "occlusion": (chip, 1000, ["--stride", 64, *fast]),
        "claim": (chip, 1000, ["--cell", 64, *fast]),
        "faithfulness": (chip, 1000, ["--points", 2, "--relevance", work / "scene.vrt"]),
        "detect": (tile, 2560, []),
        "counterfactual": (tile, 1280, []),
    }
    for name, (source, side, words) in jobs.items():
        (time, memory), (more_time, more_memory) = (
            _measured(work, name, repeated(source, a * side, b * side, work / "scene.vrt"), *words)
            for a, b in ((1, 1), (2, 5))
        )
        growth = f"{more_time / time:.1f}x"
        yield {"job": name, "side": side, "time": growth, "peak MB": f"{memory} to {more_memory}"}


def interfaces(work: Path) -> Iterator[Row]:
    """Wall seconds of a small job through each interface, with the bundled models"""
    chip = scenes.save(
        work / "chip.tif", m.pixels_of(m.chips(["USA"])[0])[:, 256:, 256:], ["VV", "VH"]
    )
    labels = scenes.save(work / "labels.tif", (m.pixels_of(chip)[1] < -22).astype(np.uint8))
    tile, profile = scenes.seal_tiles(1)[0], Profile(work / "qgis")
    others = {
        tile: scenes.seal_tiles(2)[1],
        chip: scenes.save(work / "other.tif", m.pixels_of(chip) + 0.1, ["VV", "VH"]),
    }
    idle = m.seconds(lambda: profile.start("qgis_process", "list"))
    jobs: dict[str, tuple[Path, dict[str, Any]]] = {
        "predict": (chip, {}),
        "detect": (tile, {}),
        "occlusion": (chip, {}),
        "claim": (chip, {"cell": 16}),
        "counterfactual": (tile, {}),
        "faithfulness": (chip, {"relevance": chip, "points": 8}),
        "compare": (chip, {"sizes": 64, "points": 4}),
        "scenes": (chip, {"chip": 128, "points": 4}),
        "train": (chip, {"labels": labels, "steps": 5, "width": 4}),
    }
    for name, (raster, options) in jobs.items():
        flags = [word for key, value in options.items() for word in (f"--{key}", value)]
        upper = {key.upper(): value for key, value in options.items()}
        whymap.run(name, others[raster], **options)  # on other pixels, as the last tile is kept
        python = m.seconds(lambda: whymap.run(name, raster, **options))  # noqa: B023
        command, megabytes = m.command(name, raster, *flags, "--out", work / "out")
        toolbox = m.seconds(lambda: profile.run(name, INPUT=raster, **upper))  # noqa: B023
        yield {
            "job": name,
            "Python, warm": python,
            "command": command,
            "qgis_process, less QGIS's own start": toolbox - idle,
            "peak MB": megabytes,
        }
