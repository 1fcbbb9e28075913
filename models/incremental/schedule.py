"""Groups edits into batches, and works out each batch's window in every tensor.

An edit's anchor is a multiple of the network's stride, so all samples of a batch have the same
windows, counted from their anchors, and run as one dense tensor.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...window import Window
from ..geometry import EVERYWHERE, Geometry, areas, hull, overlap

WHOLE_SHARE = 0.85  # past this share of a tensor, a window saves less than it costs
BATCH_VALUES = {"cpu": 3 << 19, "cuda": 1 << 26}  # in a batch's largest window; CPUs want cache
MOST_SAMPLES = {"cpu": 64, "cuda": 2048}


@dataclass
class Batch:
    edits: np.ndarray
    anchors: np.ndarray
    computed: dict[str, Window]  # tensors that are missing here are run whole
    kept: dict[str, Window]  # smaller than `computed` where fast mode caps the window


def capped_tensors(geometry: Geometry) -> set[str]:
    """Where fast mode cuts windows: after they grow, but not before a sum, where one cut does."""
    grown: set[str] = set()
    summed: set[str] = set()
    uses = geometry.graph.uses()
    for node, footprint in geometry.footprints.items():
        if node.op == "Add":
            summed.update(name for name in node.inputs if uses[name] == 1)
        if node.op == "Add" or footprint.transposed or footprint.extent != footprint.stride:
            grown.add(node.output)
    return grown - summed


class Scheduler:
    def __init__(
        self, geometry: Geometry, support: np.ndarray | None, margin: int | None, device: str
    ) -> None:
        self._geometry, self._graph = geometry, geometry.graph
        self._margin, self._device = margin, device
        local_output = self._graph.output in geometry.scales and not geometry.linearised
        self._support = support if local_output else None
        self._capped = set() if margin is None else capped_tensors(geometry)

    def batches(self, boxes: np.ndarray) -> list[Batch]:
        """Edits that cannot reach the score are in no batch."""
        wanted = self._wanted(boxes)
        edits = np.flatnonzero(areas(wanted) > 0)
        if not len(edits):
            return []
        stride = self._geometry.stride
        anchors = boxes[edits, :2] // stride * stride
        boxes, wanted = self._relative(boxes[edits], wanted[edits], np.tile(anchors, 2))
        order = np.lexsort([anchors[:, 1], anchors[:, 0], *wanted.T, *boxes.T])
        starts = self._starts(boxes[order], wanted[order])
        computed, kept = self._windows(_hulls(boxes[order], starts), _hulls(wanted[order], starts))
        return [
            Batch(edits[members], anchors[members], self._row(computed, i), self._row(kept, i))
            for i, members in enumerate(np.split(order, starts[1:]))
        ]

    def share_of_full(self, batches: list[Batch], count: int) -> float:
        """The arithmetic of these batches, as a share of that of `count` whole passes."""
        costs = {n.output: self._graph.multiplications(n) for n in self._geometry.changed_inputs}
        spent = 0.0
        for batch in batches:
            for name, cost in costs.items():
                window = batch.computed.get(name)
                share = window.area / self._cell_count(name) if window else 1
                spent += len(batch.edits) * cost * share
        return spent / max(count * sum(costs.values()), 1)

    def _cell_count(self, name: str) -> int:
        return Window.of(self._graph.shapes[name]).area

    def _wanted(self, boxes: np.ndarray) -> np.ndarray:
        """For each edit, the tightest box around the scored cells that it can reach."""
        if self._support is None:
            return np.tile(EVERYWHERE, (len(boxes), 1))
        reach = overlap(self._geometry.reach(boxes), np.array(Window.of(self._support.shape)))
        wanted = np.zeros_like(boxes)
        for index, (top, left, bottom, right) in enumerate(reach.tolist()):
            seen = self._support[top : max(bottom, 0), left : max(right, 0)]
            rows, columns = np.flatnonzero(seen.any(1)), np.flatnonzero(seen.any(0))
            if len(rows):
                first = top + rows[0], left + columns[0]
                wanted[index] = *first, top + rows[-1] + 1, left + columns[-1] + 1
        return wanted

    def _relative(
        self, boxes: np.ndarray, wanted: np.ndarray, anchors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Both from the anchors, and coarsened: each new shape costs the runtime a new kernel."""
        boxes = boxes - anchors
        if len(np.unique(boxes, axis=0)) > 36:
            boxes = _coarsened(boxes, max(int(np.sqrt(np.median(areas(boxes)))) // 4, 1))
        if self._support is None or self._margin is not None:
            return boxes, np.tile(EVERYWHERE, (len(boxes), 1))
        reach = self._geometry.reach(boxes)
        wanted = wanted - self._geometry.cells(self._graph.output, anchors)
        step = max(int(np.sqrt(np.median(areas(reach)))) // 7, 1)
        corner = np.tile(reach[:, :2], 2)
        return boxes, overlap(_coarsened(wanted - corner, step) + corner, reach)

    def _starts(self, boxes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Where batches begin: when one is full, or the next edit would widen it too much."""
        kinds, kind_of = np.unique(np.hstack([boxes, wanted]), axis=0, return_inverse=True)
        computed, _ = self._windows(kinds[:, :4], kinds[:, 4:])
        largest = np.ones(len(kinds), int)
        for node in self._geometry.changed_inputs:
            size: Any = np.prod(self._graph.shapes.get(node.output, ()))
            if node.output in computed:
                share = areas(computed[node.output]) / self._cell_count(node.output)
                size = size * np.minimum(share, 1)
            largest = np.maximum(largest, size)
        room = (BATCH_VALUES[self._device] // largest).clip(1, MOST_SAMPLES[self._device])
        starts, kind_of = [0], kind_of.ravel()
        for index in range(1, len(boxes)):
            held = index - starts[-1]
            another_kind = kind_of[index] != kind_of[index - 1]
            if held >= room[kind_of[index]] or (another_kind and 2 * held >= room[kind_of[index]]):
                starts.append(index)
        return np.array(starts)

    def _windows(
        self, boxes: np.ndarray, wanted: np.ndarray
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        geometry = self._geometry
        needed = geometry.sources(wanted) if self._margin is None else {}
        computed, kept = {self._graph.input: boxes}, {self._graph.input: boxes}
        for node, footprint in geometry.footprints.items():
            name = node.output
            reach = footprint.reach(hull(*(kept[n] for n in geometry.changed_inputs[node])))
            computed[name] = kept[name] = overlap(reach, needed.get(name, EVERYWHERE))
            if self._margin is not None and name in self._capped:
                margin = np.array([-1, -1, 1, 1])
                cap = hull(
                    geometry.cells(name, boxes + margin * self._margin),
                    geometry.cells(name, boxes) + margin,
                )
                kept[name] = overlap(reach, cap)
        return computed, kept

    def _row(self, windows: dict[str, np.ndarray], index: int) -> dict[str, Window]:
        row = {self._graph.input: Window(*windows[self._graph.input][index].tolist())}
        for node in self._geometry.footprints:
            window = Window(*windows[node.output][index].tolist())
            small = window.area < WHOLE_SHARE * self._cell_count(node.output)
            from_windows = all(name in row for name in self._geometry.changed_inputs[node])
            if from_windows and (small or self._margin is not None):
                row[node.output] = window
        return row


def _coarsened(boxes: np.ndarray, step: int) -> np.ndarray:
    return np.hstack([boxes[:, :2] // step * step, -(-boxes[:, 2:] // step) * step])


def _hulls(boxes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    low, high = np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)
    return np.hstack([low, high])
