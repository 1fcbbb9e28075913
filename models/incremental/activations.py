"""A graph ready to run in PyTorch, and its unperturbed tensors for one input."""

from __future__ import annotations

from collections.abc import Callable, Collection

import numpy as np
import torch
from torch import Tensor

from ..geometry import Geometry
from ..graph import Graph, Node
from .lanes import SHARED
from .operators import operator_for
from .patches import Sheet
from .rewrites import rewritten
from .winograd import Winograd


class Program:
    """The operators and weights of a graph, on a device."""

    def __init__(self, graph: Graph, device: str, rewrite: bool = True) -> None:
        self.graph, self.device = rewritten(graph) if rewrite else graph, device
        self.exact, self.capped = Geometry(self.graph), Geometry(self.graph, linearise=True)
        self.made_by, self.uses = self.graph.producers(), self.graph.uses()
        self.operators = {node: operator_for(node, self.graph) for node in self.graph.nodes}
        self.constants = {
            name: channels_last(torch.tensor(value, device=device))
            for name, value in self.graph.constants.items()
        }
        self._winograd: dict[str, Winograd] = {}

    def winograd(self, weight: str) -> Winograd:
        with SHARED:
            if weight not in self._winograd:
                self._winograd[weight] = Winograd(self.constants[weight])
        return self._winograd[weight]


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


class Activations:
    """The tensors of one pass. Those not in `keep` are recomputed if they are ever asked for."""

    def __init__(self, program: Program, pixels: Tensor, keep: Collection[str]) -> None:
        self._program = program
        self._tensors = {**program.constants, program.graph.input: channels_last(pixels)}
        self._sheets: dict[tuple[str, tuple[int, ...]], Sheet] = {}
        self._keep = {*keep, program.graph.output}

    def _forward(
        self,
        given: dict[str, Tensor],
        keep: Collection[str],
        tap: Callable[[Node, str, Tensor], Tensor],
    ) -> dict[str, Tensor]:
        tensors, uses = dict(given), self._program.uses.copy()
        for node, operator in self._program.operators.items():
            names = [name for name in node.inputs if name]
            tensors[node.output] = operator(*(tap(node, name, tensors[name]) for name in names))
            for name in names:
                uses[name] -= 1
                if not uses[name] and name not in keep:
                    del tensors[name]
        return tensors

    def __getitem__(self, name: str) -> Tensor:
        if self._program.graph.output not in self._tensors:
            with torch.no_grad():
                self._tensors |= self._forward(self._tensors, self._keep, lambda _, __, x: x)
        if name not in self._tensors:
            node = self._program.made_by[name]
            inputs = [self[source] for source in node.inputs if source]
            self._tensors[name] = self._program.operators[node](*inputs)
        return self._tensors[name]

    def sheet(self, name: str, size: tuple[int, ...]) -> Sheet:
        """The tensor, broadcast to `size` rows and columns."""
        with SHARED:
            if (name, size) not in self._sheets:
                tensor = self[name]
                shape = np.broadcast_shapes(tensor.shape, (1, 1, *size))
                self._sheets[name, size] = Sheet(tensor.expand(shape))
        return self._sheets[name, size]

    def gradients(
        self,
        score: Callable[[Tensor], Tensor],
        names: Collection[str],
        edges: Collection[tuple[Node, str]],
    ) -> dict[str | tuple[Node, str], Sheet]:
        """The score's gradient at tensors, and at tensors as seen through one node alone."""
        graph = self._program.graph
        taps: dict[tuple[Node, str], Tensor] = {}

        def tap(node: Node, name: str, tensor: Tensor) -> Tensor:
            if (node, name) not in edges:
                return tensor
            return taps.setdefault((node, name), tensor.view_as(tensor))

        with torch.enable_grad():
            pixels = self._tensors[graph.input].detach().requires_grad_()
            given = {**self._program.constants, graph.input: pixels}
            tensors = self._forward(given, {*names, *self._keep}, tap)
            points: dict[str | tuple[Node, str], Tensor] = {name: tensors[name] for name in names}
            points.update(taps.items())
            total = score(tensors[graph.output])
            slopes = torch.autograd.grad(total, [pixels, *points.values()], materialize_grads=True)
        self._tensors |= {name: tensors[name].detach() for name in self._keep & tensors.keys()}
        return {key: Sheet(slope) for key, slope in zip(points, slopes[1:], strict=True)}
