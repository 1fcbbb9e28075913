"""The incremental runner: exact, or with windows capped and the rest taken from the gradient."""

from __future__ import annotations

from contextlib import closing
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..batching import Batcher
from ..edits import Advance, Edits, Score
from ..geometry import OUTWARDS, Geometry, box_sums
from ..graph import Node
from .activations import Activations, Program
from .lanes import in_lanes
from .operators import ForeignOperator
from .patches import Anchors, Patch, Sheet, fill_outside
from .schedule import Batch, Scheduler, cappable
from .window_operators import LINEAR, WindowOperators

# A window of changes, or whole perturbed tensors with a batch axis in front.
Value: TypeAlias = Patch | Tensor
# Errors per gradient term: usually, for a map, and where an edit hides the part that is scored.
DOUBT, MAP_DOUBT, OWN_DOUBT = 0.1, 0.2, 6
LEAST_DOUBT = 1e-4  # of a drop, so that it can be checked even where the gradient is zero
DETECTION_DOUBT, SMALL_DROP = 0.02, 0.002  # errors go with the root of a drop, over the margin
OWN_REACH = 8, 48  # in pixels: under an edit, and near it


class IncrementalRunner:
    """Runs edits of one tile. With a `margin`, windows are capped at the edit plus that margin."""

    def __init__(
        self, program: Program, pixels: np.ndarray, score: Score, largest_batch: int | None = None
    ) -> None:
        self._program, self._graph, self.score = program, program.graph, score
        self._pixels = torch.from_numpy(pixels)[None].to(program.device)
        self._exact, self._capped = program.exact, program.capped
        self._largest_batch = largest_batch
        self._batcher, self.device = Batcher(1 << 16), program.device

    @cached_property
    def _activations(self) -> Activations:
        nonlinear = [node for node in self._capped.footprints if node.op not in LINEAR]
        keep = {name for node in nonlinear for name in node.inputs}
        keep |= {node.output for node in nonlinear if node.op != "Relu"}
        return Activations(self._program, self._pixels, keep)

    @cached_property
    def _windows(self) -> WindowOperators:
        return WindowOperators(self._program, self._activations)

    @cached_property
    def gradients(self) -> dict[str | tuple[Node, str], Sheet]:
        """They give the effect of whatever part of a change is not followed any further.

        A detection's score sits on the peak of its IoU, where a slope says little. Its windows
        hold the detection instead, and only layers that mix the whole tile need gradients.
        """
        geometry = self._capped
        capped = cappable(geometry) if self.score.subjects is None else []
        nodes = (*capped, *geometry.linearised)
        edges = {(node, name) for node in nodes for name in geometry.changed_inputs[node]}
        names = {node.output for node in capped} | {self._graph.output} & geometry.scales.keys()
        return self._activations.gradients(self.score.total, names, edges) if edges | names else {}

    @property
    def output(self) -> Tensor:
        return self._activations[self._graph.output]

    @property
    def has_gradients(self) -> bool:
        operators = self._program.operators
        return not any(
            isinstance(operators[n], ForeignOperator) for n in self._exact.changed_inputs
        )

    def _scheduler(self, margin: int | None) -> Scheduler:
        geometry = self._exact if margin is None else self._capped
        return Scheduler(geometry, self.score, margin, self.device, self._largest_batch)

    def share_of_full(self, edits: Edits, margin: int | None = None) -> float:
        """The arithmetic that these edits need, as a share of that of whole passes."""
        return self._scheduler(margin).share_of_full(edits[:: max(len(edits) // 96, 1)])

    def drops(self, edits: Edits, advance: Advance) -> np.ndarray:
        return self._run_all(edits, advance, None)[:, :-1]

    def estimates(
        self, edits: Edits, advance: Advance, margin: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Drops from capped windows, and for each edit a doubt: roughly its largest error."""
        found = self._run_all(edits, advance, margin)
        if self.score.subjects is not None:
            drops = found[:, :-1] * edits.near
            return drops, DETECTION_DOUBT / max(margin, 1) * np.sqrt(abs(drops).sum(1) + SMALL_DROP)
        is_map = self._graph.output in self.gradients
        doubt = MAP_DOUBT + OWN_DOUBT * self._own_shares(edits.boxes) ** 2 if is_map else DOUBT
        return found[:, :-1], found[:, -1] * doubt + LEAST_DOUBT * abs(found[:, :-1]).sum(1)

    def _own_shares(self, boxes: np.ndarray) -> np.ndarray:
        """How much of the score near each edit lies under it, where the gradient is outdated."""
        output = self._graph.output
        slopes = self.gradients[output].magnitudes()
        under, near = (
            box_sums(slopes, self._capped.cells(output, boxes + OUTWARDS * pixels)).clip(0)
            for pixels in OWN_REACH
        )
        return np.asarray(under / (near + 1e-9 * slopes.sum() + 1e-300))

    def _run_all(self, edits: Edits, advance: Advance, margin: int | None) -> np.ndarray:
        """[N, K + 1]: the drops, and then the norm of the terms taken from the gradient."""
        geometry = self._exact if margin is None else self._capped
        batches = self._scheduler(margin).batches(edits)
        drops, found = np.zeros((len(edits), self.score.count + 1)), []
        count = sum(len(batch.edits) for batch in batches)

        @torch.no_grad()
        def run(batch: Batch) -> list[Tensor]:
            return self._batcher.map(partial(self._run, geometry, batch, edits), len(batch.edits))

        if batches:
            _ = margin is None or self.gradients, self.output, self._windows
        with closing(in_lanes(run, batches, self.device)) as results:
            for parts in results:
                found += parts
                advance(sum(map(len, parts)) * len(edits) / count)
        if batches:  # one copy from the device, so that it is never waited for in between
            drops[np.concatenate([b.edits for b in batches])] = torch.cat(found).cpu().numpy()
        else:
            advance(len(edits))
        return drops

    def _run(self, geometry: Geometry, batch: Batch, every: Edits, part: slice) -> Tensor:
        graph, origins = self._graph, batch.anchors[part]
        anchors = {
            scale: Anchors(origins * [s.numerator for s in scale] // [s.denominator for s in scale])
            for scale in set(geometry.scales.values())
        }
        edits = every[batch.edits[part]]
        window, start = batch.windows[graph.input], anchors[geometry.scales[graph.input]]
        stacked = edits.stacked(origins, window, self._pixels)
        change = stacked[..., :-1].contiguous().permute(0, 3, 1, 2)
        uses = self._program.uses.copy()
        values: dict[str, Value] = {
            graph.input: Patch(change, start, window, uses[graph.input] > 1)
        }
        lost = [change.new_zeros(len(edits))]  # the first-order effects of what is not followed
        mixed = lost.copy()  # those through layers that mix the whole tile: no margin mends them
        for node, names in geometry.changed_inputs.items():
            inputs = {name: values[name] for name in names if name in values}
            patches = {name: value for name, value in inputs.items() if isinstance(value, Patch)}
            output = node.output
            if node in geometry.linearised:
                for name, patch in patches.items():
                    fill_outside(patch.values, patch.anchors, patch.window, graph.shapes[name])
                    mixed.append(self.gradients[node, name].dot(patch))
            elif inputs and output not in batch.windows:
                values[output] = self._run_whole(node, inputs)
            elif inputs and batch.windows[output].area:
                at = anchors[geometry.scales[output]]
                footprint = geometry.footprints[node]
                patch = self._windows.apply(node, footprint, patches, at, batch.windows[output])
                values[output], patch.shared = patch, uses[output] > 1
                if output in batch.cut:  # what went in less what came out, so no ring is computed
                    entered = self.gradients[node, names[0]].dot(patches[names[0]])
                    fill_outside(patch.values, at, patch.window, graph.shapes[output])
                    lost.append(entered - self.gradients[output].dot(patch))
            elif inputs and output in batch.cut:
                lost.append(self.gradients[node, names[0]].dot(patches[names[0]]))
            for name in names:
                uses[name] -= 1
                if not uses[name]:
                    values.pop(name, None)
        terms = torch.stack(lost, 1).double()
        drops = terms.new_zeros(len(edits), self.score.count)
        if (after := values.get(graph.output)) is not None:
            regions = Patch(stacked[:, None, ..., -1], start, window)
            after = after if isinstance(after, Patch) else after[:, 0]
            drops = self.score.drops(self.output, after, regions)
        # The gradient is that of the scores' sum, so its term goes to those that the edit moves.
        moved = drops.abs() + 1e-30
        first_order = terms.sum(1, True) + torch.stack(mixed, 1).double().sum(1, True)
        drops = drops - first_order * moved / moved.sum(1, True)
        return torch.cat([drops, terms.norm(dim=1, keepdim=True)], 1)

    def _run_whole(self, node: Node, changed: dict[str, Value]) -> Tensor:
        names = [name for name in node.inputs if name]
        if node.op == "Pick" and isinstance(patch := changed[names[0]], Patch):
            return (patch.at(node.attrs["cells"]) + self._activations[node.output])[:, None]
        whole = {
            name: value.added_to(self._activations[name])[:, None]
            if isinstance(value, Patch)
            else value
            for name, value in changed.items()
        }
        operator = self._program.operators[node]
        count = len(next(iter(whole.values())))
        if count == 1 or isinstance(operator, ForeignOperator):
            outputs = [
                operator(*(whole[n][i] if n in whole else self._activations[n] for n in names))
                for i in range(count)
            ]
            return outputs[0][None] if count == 1 else torch.stack(outputs)
        # Exported graphs often have a batch of one written into their reshapes.
        batched = torch.vmap(operator, tuple(0 if name in whole else None for name in names))
        result: Tensor = batched(*(whole[n] if n in whole else self._activations[n] for n in names))
        return result
