"""Groups edits into batches, and works out each batch's window in every tensor.

An edit's anchor is a multiple of the network's stride, so all samples of a batch have the same
windows, counted from their anchors, and run as one dense tensor.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ...window import Window
from ..edits import Edits, Score
from ..geometry import EVERYWHERE, OUTWARDS, Geometry, areas, hull, overlap
from ..graph import Node

WHOLE_SHARE = 0.85  # past this share of a tensor, a window saves less than it costs
BATCH_VALUES = {"cpu": 3 << 20, "cuda": 1 << 26}  # in a batch's largest window; CPUs want cache
USUAL_NODES = 80
BATCH_PASSES = {"cpu": 0.4, "cuda": 30}  # what a detector's batch costs in Python, in whole passes
EARLY_SHARE = 0.25  # of a detector's work: the layers whose windows stay close around the edit
USUAL_MARGIN = 16
MOST_SAMPLES = {"cpu": 64, "cuda": 2048}


@dataclass
class Batch:
    edits: np.ndarray
    anchors: np.ndarray
    windows: dict[str, Window]  # tensors that are missing here are run whole
    cut: set[str]  # where the gradient stands in for the part of a change that is cut off


def cappable(geometry: Geometry) -> list[Node]:
    """Where fast mode cuts windows: at the first linear operator once they have grown."""
    nodes, grown = [], set[str]()
    for node, footprint in geometry.footprints.items():
        if footprint.transposed or footprint.extent != footprint.stride or grown & {*node.inputs}:
            if node.op in ("Conv", "ConvTranspose", "AveragePool", "Resize"):
                nodes.append(node)
            else:
                grown.add(node.output)
    return nodes


class Scheduler:
    def __init__(
        self,
        geometry: Geometry,
        score: Score | None,
        margin: int | None,
        device: str,
        largest_batch: int | None = None,
    ) -> None:
        self._geometry, self._graph = geometry, geometry.graph
        self._margin, self._device = margin, device
        self._largest_batch = largest_batch or MOST_SAMPLES[device]
        local_output = self._graph.output in geometry.scales and not geometry.linearised
        self._support = score.support if score and local_output else None
        self._subjects = score.subjects if score and margin is not None else None
        self._capped = set() if margin is None else set(cappable(geometry))
        self._cells = {name: Window.of(self._graph.shapes[name]).area for name in geometry.scales}

    def batches(self, every: Edits) -> list[Batch]:
        """Edits that cannot reach the score are in no batch."""
        edits, anchors, boxes, wanted = self._placed(every)
        if not len(edits):
            return []
        if self._subjects is None:
            order = np.lexsort([anchors[:, 1], anchors[:, 0], *wanted.T, *boxes.T])
            starts = self._starts(boxes[order], wanted[order], anchors[order, 0])
        else:
            overhead = BATCH_PASSES[self._device] * self._cells[self._graph.input]
            groups = _compact_groups(boxes, wanted, self._room(boxes, wanted), overhead)
            groups.sort(key=len, reverse=True)  # so that the lanes end together
            order, starts = np.concatenate(groups), np.cumsum([0, *map(len, groups[:-1])])
        windows, cut = self._windows(_hulls(boxes[order], starts), _hulls(wanted[order], starts))
        local, rows = self._local(windows), {name: windows[name].tolist() for name in windows}
        return [
            Batch(
                edits[members],
                anchors[members],
                {name: Window(*rows[name][index]) for name in rows if local[name][index]},
                {name for name in cut if cut[name][index]},
            )
            for index, members in enumerate(np.split(order, starts[1:]))
        ]

    def share_of_full(self, every: Edits) -> float:
        """The arithmetic of these edits, as a share of that of whole passes."""
        edits, _, placed, wanted = self._placed(every)
        if not len(edits):
            return 0
        costs = {n.output: self._graph.multiplications(n) for n in self._geometry.changed_inputs}
        shares = self._shares(placed, wanted)
        spent = sum(cost * shares[name].sum() for name, cost in costs.items())
        return float(spent / max(len(every) * sum(costs.values()), 1))

    def _shares(self, boxes: np.ndarray, wanted: np.ndarray) -> dict[str, np.ndarray]:
        """For each tensor and edit, the part of it that is computed."""
        computed, _ = self._windows(boxes, wanted)
        shares = {node.output: np.ones(len(boxes)) for node in self._geometry.changed_inputs}
        for name, local in self._local(computed).items():
            shares[name] = np.where(local, areas(computed[name]) / self._cells[name], 1)
        return shares

    def _placed(self, every: Edits) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The edits that count, their anchors, and from there their boxes and what is wanted."""
        boxes, wanted = every.boxes, self._wanted(every.boxes, every.near)
        edits, stride = np.flatnonzero(areas(wanted) > 0), self._geometry.stride
        boxes, wanted = boxes[edits], wanted[edits]
        anchors = (boxes if self._subjects is None else wanted)[:, :2] // stride * stride
        if not len(edits):
            return edits, anchors, boxes, wanted
        return edits, anchors, *self._relative(boxes, wanted, np.tile(anchors, 2))

    def _wanted(self, boxes: np.ndarray, near: np.ndarray) -> np.ndarray:
        """For each edit, the box around the scored cells that it can reach, or its subjects."""
        if self._subjects is not None:
            return hull(*np.where(near[..., None], self._subjects, -EVERYWHERE).transpose(1, 0, 2))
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

    def _room(self, boxes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """How many edits like each of these make a batch."""
        shapes, shares = self._graph.shapes, self._shares(boxes, wanted)
        sizes = [math.prod(shapes.get(name, ())) * share for name, share in shares.items()]
        # A deep network spends much on each batch in Python, so its batches must be larger.
        values = BATCH_VALUES[self._device] * max(len(shares) / USUAL_NODES, 1)
        return np.asarray(values // np.max(sizes, 0).clip(1)).clip(1, self._largest_batch)

    def _starts(self, boxes: np.ndarray, wanted: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Where batches begin. A row of like edits stays whole, as its windows need no copying."""
        kinds, kind_of = np.unique(np.hstack([boxes, wanted]), axis=0, return_inverse=True)
        room, starts = self._room(kinds[:, :4], kinds[:, 4:])[kind_of.ravel()], [0]
        turns = np.flatnonzero(np.diff(kind_of.ravel()) | np.diff(rows)) + 1
        for start, end in itertools.pairwise([0, *turns.tolist(), len(boxes)]):
            held, fits = start - starts[-1], room[start]
            another_kind = kind_of[start] != kind_of[start - 1]
            if held and (end - starts[-1] > fits or (another_kind and 2 * held >= fits)):
                starts.append(start)
            parts = max(round((end - start) / fits), 1)
            starts += [start + (end - start) * part // parts for part in range(1, parts)]
        return np.array(starts)

    def _windows(
        self, boxes: np.ndarray, wanted: np.ndarray
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """For each tensor and row, its window, and whether the cap has cut it."""
        geometry = self._geometry
        narrow = self._margin is None or self._subjects is not None
        needed = geometry.sources(wanted) if narrow else {}
        centre = boxes if self._subjects is None else hull(boxes, wanted)
        windows, cut, caps = {self._graph.input: boxes}, {}, {}
        for node, footprint in geometry.footprints.items():
            name = node.output
            reach = footprint.reach(hull(*(windows[n] for n in geometry.changed_inputs[node])))
            windows[name] = overlap(reach, needed[name]) if name in needed else reach
            if self._margin is not None and node in self._capped:
                if (scale := geometry.scales[name]) not in caps:
                    wide = geometry.cells(name, centre + OUTWARDS * self._margin)
                    caps[scale] = hull(wide, geometry.cells(name, centre) + OUTWARDS)
                windows[name] = overlap(windows[name], caps[scale])
                if not narrow:
                    cut[name] = (windows[name] != reach).any(1)
        return windows, cut

    def _local(self, computed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """For each tensor, the rows in which it is run as a window."""
        local = {self._graph.input: np.ones(len(computed[self._graph.input]), bool)}
        if self._margin is not None:
            return dict.fromkeys(computed, local[self._graph.input])
        for node in self._geometry.footprints:
            small = areas(computed[node.output]) < WHOLE_SHARE * self._cells[node.output]
            inputs = [local[name] for name in self._geometry.changed_inputs[node]]
            local[node.output] = np.all([*inputs, small], 0)
        return local


def _compact_groups(
    boxes: np.ndarray, wanted: np.ndarray, room: np.ndarray, overhead: float
) -> list[np.ndarray]:
    """Splits edits for as long as smaller windows save more pixels than a batch's `overhead`."""
    spans = hull(boxes, wanted) + OUTWARDS * USUAL_MARGIN

    def costs(order: np.ndarray) -> np.ndarray:
        """Of one batch for the first edit, for the first two, and so on."""
        deep, early = (
            np.maximum.accumulate(b[order] * OUTWARDS) * OUTWARDS for b in (spans, boxes)
        )
        counts = np.arange(1, len(order) + 1)
        pixels = counts * (areas(deep) + EARLY_SHARE * areas(early))
        return np.asarray(pixels + overhead * np.ceil(counts / room[order].min()))

    waiting, groups = [np.arange(len(boxes))], []
    while waiting:
        members = waiting.pop()
        orders = [members[np.argsort(key[members])] for key in (*boxes.T, *wanted.T)]
        split = np.array([costs(order)[:-1] + costs(order[::-1])[-2::-1] for order in orders])
        if split.size and (split.min() < costs(members)[-1] or len(members) > room[members].min()):
            key, last = np.unravel_index(split.argmin(), split.shape)
            waiting += np.split(orders[key], [last + 1])
        else:
            groups.append(members)
    return groups


def _coarsened(boxes: np.ndarray, step: int) -> np.ndarray:
    return np.hstack([boxes[:, :2] // step * step, -(-boxes[:, 2:] // step) * step])


def _hulls(boxes: np.ndarray, starts: np.ndarray) -> np.ndarray:
    low, high = np.minimum.reduceat(boxes[:, :2], starts), np.maximum.reduceat(boxes[:, 2:], starts)
    return np.hstack([low, high])
