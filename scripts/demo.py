"""Explain a flood scene and a seal mosaic through qgis_process, and leave the results in demo/."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

import scenes
from package import ROOT
from qgis_profile import Profile

OUT = ROOT / "demo"


def seal_scene() -> tuple[Path, str]:
    if scenes.seal_tiles(1):
        pixels = scenes.seal_mosaic(2, 2)
        title = "Glacier Bay tiles (Duke MaRRS Lab, CC BY-SA 4.0) on a made-up grid"
    else:
        pixels, title = scenes.simulated_colony(), "SIMULATED seals on ice"
    return scenes.save(OUT / "seals" / "scene.tif", pixels, **scenes.DRONE), title


def flood_scene(given: list[str]) -> tuple[Path, str]:
    if given:
        return Path(given[0]).absolute(), Path(given[0]).stem
    pixels = scenes.simulated_flood()[0]
    return scenes.save(OUT / "flood" / "scene.tif", pixels, ["VV", "VH"]), "SIMULATED Sentinel-1"


def main(given: list[str]) -> None:
    for name in ("flood", "seals"):
        (OUT / name).mkdir(parents=True, exist_ok=True)
    jobs = {
        "flood": (*flood_scene(given), ["classes.tif", "relevance.tif"]),
        "seals": (*seal_scene(), ["relevance.tif", "detections.gpkg"]),
    }
    maps = {}
    with tempfile.TemporaryDirectory() as folder:
        profile = Profile(Path(folder))
        for model, (scene, title, files) in jobs.items():
            outputs = {Path(f).stem.upper(): str(OUT / model / f) for f in (*files, "run.json")}
            try:
                print(profile.run("occlusion", INPUT=scene, MODEL=model, **outputs)["MESSAGE"])
            except RuntimeError as error:
                raise SystemExit(str(error)) from None
            layers = {Path(file).stem.capitalize(): str(OUT / model / file) for file in files}
            maps[str(OUT / model)] = {title: str(scene), **layers}
        drawn = profile.desktop(ROOT / "scripts" / "draw_maps.py", WHYMAP_MAPS=json.dumps(maps))
    if drawn.returncode:
        raise SystemExit(drawn.stderr)
    print("Open demo/flood.qgz and demo/seals.qgz in QGIS, or look at demo/*.png.")


if __name__ == "__main__":
    main(sys.argv[1:])
