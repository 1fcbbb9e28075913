"""Print the speed targets, or the benchmarks named: make bench ONLY="digits growth"."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path

import measuring
import networks
import planted
import scale
import speed
import studies
from scenes import DATA

TARGETS = (
    speed.occlusion,
    speed.small_patches,
    speed.claim,
    speed.variants,
    speed.detections,
    speed.tiling,
)
TARGETS += (networks.networks, scale.whole_scene, scale.growth, scale.interfaces)
STUDIES = (
    planted.digits,
    planted.shortcut,
    studies.counting,
    studies.boxes,
    studies.counterfactuals,
)
STUDIES += (studies.perturbations,)


def main(names: list[str]) -> None:
    known = {benchmark.__name__: benchmark for benchmark in TARGETS + STUDIES}
    if set(names) - known.keys():
        raise SystemExit(f"Choose from {', '.join(known)}.")
    if not DATA.is_dir():
        raise SystemExit(f"The real data is not at {DATA}: set WHYMAP_TEST_DATA.")
    for benchmark in [known[name] for name in names] or TARGETS:
        with tempfile.TemporaryDirectory() as work:
            measuring.print_table(benchmark.__doc__, benchmark(Path(work)))
    print(f"\nMeasured on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main(sys.argv[1:])
