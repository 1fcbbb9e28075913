"""Whole passes in the model's own runtime: the reference, and the path that takes any model."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch

from ..window import Window
from .batching import Batcher
from .edits import Advance, EditAt, Score, stack_edits
from .incremental.patches import Anchors, Patch
from .model import Model

BATCH_PIXELS = {"cpu": 1 << 17, "cuda": 1 << 22}  # a CPU is fastest while a batch fits its cache


class FullRunner:
    def __init__(self, model: Model, pixels: np.ndarray, score: Score) -> None:
        self._model, self._pixels, self._score = model, pixels, score

    @cached_property
    def output(self) -> torch.Tensor:
        return torch.from_numpy(self._model.run_tile(self._pixels)[None])

    def drops(self, boxes: np.ndarray, edit_at: EditAt, advance: Advance) -> np.ndarray:
        def run(part: slice) -> np.ndarray:
            edits = [edit_at(index) for index in range(part.start, part.stop)]
            inputs = np.repeat(self._pixels[None], len(edits), 0)
            for pixels, edit in zip(inputs, edits, strict=True):
                pixels[(..., *edit.window.slices)] += edit.change
            outputs = torch.from_numpy(self._model.run(inputs))
            origins = boxes[part, :2]
            window = Window(0, 0, *(boxes[part, 2:] - origins).max(0).tolist())
            masks = torch.from_numpy(stack_edits(edits, origins, window)[:, None, ..., -1])
            drops = self._score.drops(self.output, outputs, Patch(masks, Anchors(origins), window))
            advance(len(edits))
            return drops.numpy()

        size = BATCH_PIXELS[self._model.backend.device] // self._pixels[0].size
        return np.concatenate(Batcher(max(size, 1)).map(run, len(boxes)))
