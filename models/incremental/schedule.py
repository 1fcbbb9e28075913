"""Groups edits into batches, and works out each batch's window in every tensor.

An edit's anchor is a multiple of the network's stride, so all samples of a batch have the same
windows, counted from their anchors, and run as one dense tensor.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from ...window import Window
from ..edits import Score
from ..geometry import EVERYWHERE, Geometry, areas, hull, overlap

WHOLE_SHARE = 0.85  # past this share of a tensor, a window saves less than it costs
BATCH_VALUES = {"cpu": 3 << 19, "cuda": 1 << 26}  # in a batch's largest window; CPUs want cache
USUAL_NODES = 80
NEAR = 0.6  # of a subject's length
OUTWARDS = np.array([-1, -1, 1, 1])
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
        self, geometry: Geometry, score: Score | None, margin: int | None, device: str
    ) -> None:
        self._geometry, self._graph = geometry, geometry.graph
        self._margin, self._device = margin, device
        local_output = self._graph.output in geometry.scales and not geometry.linearised
        self._support = score.support if score and local_output else None
        self._subjects = score.subjects if score and margin is not None else None
        self._capped = set() if margin is None else capped_tensors(geometry)
        self._cells = {name: Window.of(self._graph.shapes[name]).area for name in geometry.scales}

    def batches(self, boxes: np.ndarray) -> list[Batch]:
        """Edits that cannot reach the score are in no batch."""
        edits, anchors, boxes, wanted = self._placed(boxes)
        if not len(edits):
            return []
        keys = [*wanted.T, *boxes.T] if self._subjects is None else [*boxes.T, *wanted.T]
        order = np.lexsort([anchors[:, 1], anchors[:, 0], *keys])
        starts = self._starts(boxes[order], wanted[order])
        computed, kept = self._windows(_hulls(boxes[order], starts), _hulls(wanted[order], starts))
        local = self._local(computed)
        rows = [{name: part[name].tolist() for name in part} for part in (computed, kept)]
        return [
            Batch(
                edits[members],
                anchors[members],
                *({n: Window(*row[n][index]) for n in row if local[n][index]} for row in rows),
            )
            for index, members in enumerate(np.split(order, starts[1:]))
        ]

    def share_of_full(self, boxes: np.ndarray) -> float:
        """The arithmetic of these edits, as a share of that of whole passes."""
        edits, _, placed, wanted = self._placed(boxes)
        if not len(edits):
            return 0
        costs = {n.output: self._graph.multiplications(n) for n in self._geometry.changed_inputs}
        shares = self._shares(placed, wanted)
        spent = sum(cost * shares[name].sum() for name, cost in costs.items())
        return float(spent / max(len(boxes) * sum(costs.values()), 1))

    def _shares(self, boxes: np.ndarray, wanted: np.ndarray) -> dict[str, np.ndarray]:
        """For each tensor and edit, the part of it that is computed."""
        computed, _ = self._windows(boxes, wanted)
        shares = {node.output: np.ones(len(boxes)) for node in self._geometry.changed_inputs}
        for name, local in self._local(computed).items():
            shares[name] = np.where(local, areas(computed[name]) / self._cells[name], 1)
        return shares

    def _placed(self, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The edits that count, their anchors, and from there their boxes and what is wanted."""
        wanted = self._wanted(boxes)
        edits, stride = np.flatnonzero(areas(wanted) > 0), self._geometry.stride
        boxes, wanted = boxes[edits], wanted[edits]
        anchors = (boxes if self._subjects is None else wanted)[:, :2] // stride * stride
        if not len(edits):
            return edits, anchors, boxes, wanted
        return edits, anchors, *self._relative(boxes, wanted, np.tile(anchors, 2))

    def _wanted(self, boxes: np.ndarray) -> np.ndarray:
        """For each edit, the box around the scored cells that it can reach, or its subjects."""
        if self._subjects is not None:
            return _around_nearest(boxes, self._subjects)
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
        if self._subjects is not None:
            return boxes, wanted - anchors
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
        shapes, shares = self._graph.shapes, self._shares(kinds[:, :4], kinds[:, 4:])
        sizes = [math.prod(shapes.get(name, ())) * share for name, share in shares.items()]
        # A deep network spends much on each batch in Python, so its batches must be larger.
        values = BATCH_VALUES[self._device] * max(len(shares) / USUAL_NODES, 1)
        room = (values // np.max(sizes, 0).clip(1)).clip(1, MOST_SAMPLES[self._device])
        starts, kind_of = [0], kind_of.ravel()
        for index in range(1, len(boxes)):
            held, fits = index - starts[-1], room[kind_of[index]]
            another_kind = kind_of[index] != kind_of[index - 1]
            if held >= fits or (another_kind and 2 * held >= fits):
                starts.append(index)
        return np.array(starts)

    def _windows(
        self, boxes: np.ndarray, wanted: np.ndarray
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        geometry = self._geometry
        needed = geometry.sources(wanted) if self._margin is None else {}
        centre = boxes if self._subjects is None else hull(boxes, wanted)
        computed, kept = {self._graph.input: boxes}, {self._graph.input: boxes}
        for node, footprint in geometry.footprints.items():
            name = node.output
            reach = footprint.reach(hull(*(kept[n] for n in geometry.changed_inputs[node])))
            computed[name] = kept[name] = overlap(reach, needed[name]) if name in needed else reach
            if self._margin is not None and name in self._capped:
                cap = hull(
                    geometry.cells(name, centre + OUTWARDS * self._margin),
                    geometry.cells(name, centre) + OUTWARDS,
                )
                kept[name] = overlap(reach, cap)
        return computed, kept

    def _local(self, computed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For each tensor, the rows in which it is run as a window."""
        local = {self._graph.input: np.ones(len(computed[self._graph.input]), bool)}
        for node in self._geometry.footprints:
            small = areas(computed[node.output]) < WHOLE_SHARE * self._cells[node.output]
            inputs = [local[name] for name in self._geometry.changed_inputs[node]]
            local[node.output] = np.all([*inputs, small | (self._margin is not None)], 0)
        return local


def _around_nearest(boxes: np.ndarray, subjects: np.ndarray) -> np.ndarray:
    """For each box, the hull of the subjects near it."""
    gaps = np.maximum(subjects[:, :2] - boxes[:, None, 2:], boxes[:, None, :2] - subjects[:, 2:])
    gaps = gaps.max(2) / (subjects[:, 2:] - subjects[:, :2]).max(1)
    near = (gaps <= np.maximum(gaps.min(1, keepdims=True), NEAR))[..., None]
    return hull(*np.where(near, subjects, -EVERYWHERE).transpose(1, 0, 2))


def _coarsened(boxes: np.ndarray, step: int) -> np.ndarray:
    return np.hstack([boxes[:, :2] // step * step, -(-boxes[:, 2:] // step) * step])


def _hulls(boxes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    low, high = np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)
    return np.hstack([low, high])
