"""Whole passes in the model's own runtime: the reference, and the path that takes any model."""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch

from ..window import Window
from .batching import Batcher
from .edits import Advance, Edits, Score
from .incremental.patches import Anchors, Patch
from .model import Model

BATCH_PIXELS = {"cpu": 1 << 17, "cuda": 1 << 22}  # a CPU is fastest while a batch fits its cache


class FullRunner:
    def __init__(self, model: Model, pixels: np.ndarray, score: Score) -> None:
        self._model, self._pixels, self._score = model, pixels, score

    @cached_property
    def output(self) -> torch.Tensor:
        return torch.from_numpy(self._model.run_tile(self._pixels)[None])

    def drops(self, edits: Edits, advance: Advance) -> np.ndarray:
        pixels = torch.from_numpy(self._pixels)[None]

        def run(part: slice) -> np.ndarray:
            boxes = edits.boxes[part]
            origins = Anchors(boxes[:, :2])
            window = Window(0, 0, *(boxes[:, 2:] - origins.cells).max(0).tolist())
            stacked = edits[part].stacked(origins.cells, window, pixels).permute(0, 3, 1, 2)
            inputs = Patch(stacked[:, :-1], origins, window).added_to(
                pixels, torch.contiguous_format
            )
            outputs = torch.from_numpy(self._model.run(inputs.numpy()))
            drops = self._score.drops(self.output, outputs, Patch(stacked[:, -1:], origins, window))
            advance(len(boxes))
            return drops.numpy()

        size = BATCH_PIXELS[self._model.backend.device] // self._pixels[0].size
        return np.concatenate(Batcher(max(size, self._model.side_by_side)).map(run, len(edits)))
