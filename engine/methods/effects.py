"""How far a target's score drops when each region is perturbed. Occlusion and CLAIM share this."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ...errors import OptionError
from ...models.geometry import areas, overlap
from ...window import Window
from ..feedback import Feedback
from .regions import Region, Regions, Squares, totals
from .scene import Block, BufferedScene, Scene
from .targets import AreaTarget, Target, Visit
from .tasks import Arrays, Tasks

if TYPE_CHECKING:
    from ...models.edits import Edit, Edits

MAX_LAYER_VALUES = 1 << 26
MAX_VALUES = 200_000_000


class Perturbation(Protocol):
    @property
    def variants(self) -> int: ...

    @property
    def pointwise(self) -> bool:
        """Whether a pixel's new value is the same in every region."""

    def __call__(self, scene: Scene, region: Region, block: Block, variant: int) -> np.ndarray:
        """New pixels for the block, which is the region's box."""


@dataclass
class Effects:
    drops: np.ndarray  # [regions, variants]: summed over the area's pixels, or over detections
    divisors: np.ndarray  # [regions]: what makes a drop a relevance; NaN where there is none
    # For each detection, the boxes of its regions and their mean drops.
    details: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def nothing(cls, count: int, variants: int) -> Effects:
        return cls(np.zeros((count, variants)), np.full(count, np.nan))

    def relevance(self) -> np.ndarray:
        return np.asarray(self.drops.mean(1) / self.divisors)


@dataclass
class Experiment:
    target: Target
    regions: Regions
    perturbation: Perturbation
    mode: str = "exact"
    skip_region: bool = False

    def run(self, tasks: Tasks, feedback: Feedback) -> Effects:
        count, variants = self.regions.count, self.perturbation.variants
        if count * variants > MAX_VALUES:
            raise OptionError(
                f"This needs {count * variants:,} passes and the limit is {MAX_VALUES:,}: "
                "use larger regions, fewer repeats or steps, or a smaller extent."
            )
        effects = Effects(np.zeros((count, variants)), self._divisors())
        records = []
        for visit, result in tasks.map(self._visit, self.target.visits(), "Explaining", feedback):
            ids, drops, near = result["ids"], result["drops"], result["near"]
            effects.drops[ids] += (drops * near[:, None]).sum(2)
            if not isinstance(self.target, AreaTarget):
                effects.divisors[ids] = 1
                for column, member in enumerate(visit.members.tolist()):
                    own = near[:, column]
                    effects.details[member] = result["boxes"][own], drops[own, :, column].mean(1)
            records.append(json.loads(str(result["record"])))
            for line in records[-1].pop("log"):
                feedback.log(line)
        effects.record = _summarised(records)
        return effects

    def _divisors(self) -> np.ndarray:
        target, regions = self.target, self.regions
        if not isinstance(target, AreaTarget):
            return np.full(regions.count, np.nan, np.float32)
        pixels = target.pixels - (totals(regions, target.area) if self.skip_region else 0)
        has_data = totals(regions, lambda window: target.network.scene.read(window).valid) > 0
        return np.where(has_data & (pixels > 0), pixels, np.nan)

    def _visit(self, visit: Visit, advance: Callable[[float], None]) -> Arrays:
        network, window, variants = (
            self.target.network,
            visit.tile.window,
            self.perturbation.variants,
        )
        from ...models.runners import runners_for

        scene = BufferedScene(network.scene, window.grow(2 * self.regions.size))
        block = scene.read(window)
        ids, boxes, near = self.target.regions_near(visit, self.regions)
        with_data, pixels = self.regions.sums(window, block.valid)
        usable = np.isin(ids, with_data[pixels > 0]) & (areas(overlap(boxes, np.array(window))) > 0)
        ids, boxes, near = ids[usable], boxes[usable], near[usable]
        inputs, score = network.network_input(block), self.target.score(visit, self.skip_region)
        edits = self._edits(scene, window, inputs, ids, boxes, near)
        drops, record = runners_for(network.model, self.mode, window.shape).drops(
            inputs, score, edits, lambda done: advance(done / len(edits))
        )
        drops = drops.reshape(len(ids), variants, score.count)
        return {
            "ids": ids,
            "boxes": boxes,
            "near": near,
            "drops": drops,
            "record": np.array(json.dumps(record)),
        }

    def _edits(
        self,
        scene: Scene,
        tile: Window,
        inputs: np.ndarray,
        ids: np.ndarray,
        boxes: np.ndarray,
        near: np.ndarray,
    ) -> Edits:
        from ...models.edits import CutEdits, MadeEdits

        variants = self.perturbation.variants
        inner = np.repeat(overlap(boxes, np.array(tile)) - tile[:2] * 2, variants, 0)
        near = np.repeat(near, variants, 0)
        keys, small = np.arange(len(inner)), variants * inputs.size <= MAX_LAYER_VALUES
        if not (self.perturbation.pointwise and isinstance(self.regions, Squares) and small):
            return MadeEdits(
                inner, keys, partial(self._edit, scene, tile, inputs, ids, boxes), near=near
            )
        whole = np.zeros(1, int), np.array([tile])
        edits = (self._edit(scene, tile, inputs, *whole, variant) for variant in range(variants))
        layers = [np.dstack([*edit.change, edit.mask]) for edit in edits]
        return CutEdits(inner, keys % variants, np.stack(layers, dtype=np.float32), near=near)

    def _edit(
        self,
        scene: Scene,
        tile: Window,
        inputs: np.ndarray,
        ids: np.ndarray,
        boxes: np.ndarray,
        index: int,
    ) -> Edit:
        """The whole region is perturbed and then cut, so that all tiles see the same edit."""
        from ...models.edits import Edit

        which, variant = divmod(index, self.perturbation.variants)
        region_id, box = int(ids[which]), Window(*boxes[which].tolist())
        region, block = Region(region_id, box, self.regions.mask(region_id, box)), scene.read(box)
        block.pixels[:] = self.perturbation(scene, region, block, variant)
        seen = box.clip(tile)
        mask = (region.mask & block.valid)[seen.index_in(box)]
        change = (
            self.target.network.scaled(block.pixels[seen.index_in(box)])
            - inputs[seen.index_in(tile)]
        )
        return Edit(seen.relative_to(tile), change * mask, mask)


def _summarised(records: list[dict[str, Any]]) -> dict[str, Any]:
    passes: dict[str, int] = {}
    for record in records:
        passes[record["mode"]] = passes.get(record["mode"], 0) + record["passes"]
    if not passes:
        return {}
    mode = max(passes, key=passes.__getitem__)
    summary = {**next(record for record in records if record["mode"] == mode), "passes": passes}
    for key in ("fast_margin", "fast_error"):
        if values := [record[key] for record in records if key in record]:
            summary[key] = max(values)
    return summary
