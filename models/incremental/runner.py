"""The incremental runner: exact, or with windows capped and the rest taken from the gradient."""

from __future__ import annotations

from contextlib import closing
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...window import Window
from ..batching import Batcher
from ..edits import Advance, EditAt, Score, stack_edits
from ..geometry import Geometry
from ..graph import Node
from .activations import Activations, Program
from .lanes import SHARED, in_lanes
from .operators import ForeignOperator
from .patches import Anchors, Patch, Sheet, to_device
from .schedule import Batch, Scheduler, capped_tensors
from .window_operators import LINEAR, WindowOperators

# A window of changes, or whole perturbed tensors with a batch axis in front.
Value: TypeAlias = Patch | Tensor


class IncrementalRunner:
    """Runs edits of one tile. With a `margin`, windows are capped at the edit plus that margin."""

    def __init__(self, program: Program, pixels: np.ndarray, score: Score) -> None:
        self._program, self._graph, self.score = program, program.graph, score
        self._pixels = torch.from_numpy(pixels)[None].to(program.device)
        self._exact, self._capped = Geometry(self._graph), Geometry(self._graph, linearise=True)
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
        """They give the effect of whatever part of a change is not followed any further."""
        inputs = self._capped.changed_inputs
        edges = {(node, name) for node in self._capped.linearised for name in inputs[node]}
        return self._activations.gradients(self.score.total, capped_tensors(self._capped), edges)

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
        return Scheduler(geometry, self.score, margin, self._program.device)

    def share_of_full(self, boxes: np.ndarray, margin: int | None = None) -> float:
        """The arithmetic that these edits need, as a share of that of whole passes."""
        return self._scheduler(margin).share_of_full(boxes[:: max(len(boxes) // 96, 1)])

    def drops(
        self, boxes: np.ndarray, edit_at: EditAt, advance: Advance, margin: int | None = None
    ) -> np.ndarray:
        geometry = self._exact if margin is None else self._capped
        batches = self._scheduler(margin).batches(boxes)
        drops, found = np.zeros((len(boxes), self.score.count)), []
        count = sum(len(batch.edits) for batch in batches)

        @torch.no_grad()
        def run(batch: Batch) -> list[Tensor]:
            return self._batcher.map(partial(self._run, geometry, batch, edit_at), len(batch.edits))

        if batches:
            _ = self.output if margin is None else self.gradients, self._windows
        with closing(in_lanes(run, batches, self.device)) as results:
            for parts in results:
                found += parts
                advance(sum(map(len, parts)) * len(boxes) / count)
        if batches:  # one copy from the device, so that it is never waited for in between
            drops[np.concatenate([b.edits for b in batches])] = torch.cat(found).cpu().numpy()
        else:
            advance(len(boxes))
        return drops

    def _run(self, geometry: Geometry, batch: Batch, edit_at: EditAt, part: slice) -> Tensor:
        graph, origins = self._graph, batch.anchors[part]
        anchors = {
            scale: Anchors(origins * [s.numerator for s in scale] // [s.denominator for s in scale])
            for scale in set(geometry.scales.values())
        }
        with SHARED:  # an edit may read a file
            edits = [edit_at(index) for index in batch.edits[part].tolist()]
        window, start = batch.computed[graph.input], anchors[geometry.scales[graph.input]]
        stacked = to_device(stack_edits(edits, origins, window), self._pixels)
        change = stacked[..., :-1].contiguous().permute(0, 3, 1, 2)
        uses = self._program.uses.copy()
        values: dict[str, Value] = {
            graph.input: Patch(change, start, window, uses[graph.input] > 1)
        }
        first_order = torch.zeros(len(edits), dtype=torch.float64, device=change.device)
        for node, names in geometry.changed_inputs.items():
            inputs = {name: values[name] for name in names if name in values}
            patches = {name: value for name, value in inputs.items() if isinstance(value, Patch)}
            output = node.output
            if node in geometry.linearised:
                for name, patch in patches.items():
                    first_order += self.gradients[node, name].dot(patch, Window(0, 0, 0, 0))
            elif inputs and output not in batch.computed:
                values[output] = self._run_whole(node, inputs)
            elif inputs and batch.computed[output].area:
                at = anchors[geometry.scales[output]]
                footprint, kept = geometry.footprints[node], batch.kept[output]
                patch = self._windows.apply(node, footprint, patches, at, batch.computed[output])
                if kept != patch.window:
                    first_order += self.gradients[output].dot(patch, kept)
                if kept.area:
                    values[output] = Patch(patch.over(kept), at, kept, uses[output] > 1)
            for name in names:
                uses[name] -= 1
                if not uses[name]:
                    values.pop(name, None)
        if (after := values.get(graph.output)) is None:
            return -first_order[:, None].expand(-1, self.score.count) / self.score.count
        regions = Patch(stacked[:, None, ..., -1], start, window)
        after = after if isinstance(after, Patch) else after[:, 0]
        drops = self.score.drops(self.output, after, regions)
        # The gradient is that of the scores' sum, so its term goes to those that the edit moves.
        moved = drops.abs() + 1e-30
        return drops - first_order[:, None] * moved / moved.sum(1, keepdim=True)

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
