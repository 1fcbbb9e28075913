"""The numbers that are explained, read from a tile's raw output. See docs/methods.md."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from ..window import Window
from .decoders import Decoder
from .incremental.lanes import SHARED
from .incremental.patches import Anchors, Patch, Sheet, fill_outside, to_device
from .model import MapLayout, Model


class MapScore:
    """The sum of one class's probability, or one output's value, over an area of the tile."""

    count = 1
    subjects: np.ndarray | None = None

    def __init__(
        self, model: Model, class_id: int, area: np.ndarray, layout: MapLayout, skip_region: bool
    ) -> None:
        self._model, self._class, self._layout = model, class_id, layout
        self._area, self._skip_region = area, skip_region
        (rows, columns), (top, left) = layout
        inner = area[top : area.shape[0] - top, left : area.shape[1] - left]
        self._weights = inner.reshape(-1, rows, inner.shape[1] // columns, columns).sum((1, 3))
        self.support: np.ndarray | None = self._weights > 0 if model.is_map else None
        self._known: Tensor | None = None

    def _maps(self, outputs: Tensor) -> Tensor:
        return outputs.reshape(len(outputs), -1, *self._weights.shape)

    def _values(self, maps: Tensor) -> Tensor:
        """[B, K, h, w] to [B, 1, h, w], in float64."""
        model, index = self._model, self._class
        if model.task == "regression":
            return maps[:, index, None].double() * (model.card.output_scale or 1)
        if maps.shape[1] == 1:
            positive = maps.double() if model.gives_probabilities else maps.double().sigmoid()
            return positive if index == 1 else 1 - positive
        if model.gives_probabilities:
            return maps[:, index, None].double()
        if maps.shape[1] == 2:
            return (maps[:, index, None].double() - maps[:, 1 - index, None]).sigmoid()
        return maps.double().softmax(1)[:, index, None]

    def total(self, output: Tensor) -> Tensor:
        weights = torch.from_numpy(self._weights).to(output.device)
        return (self._values(self._maps(output)) * weights).sum()

    def _remember(self, before: Tensor) -> None:
        self._known, maps = before, self._maps(before)
        self._raw_sheet, self._value_sheet = Sheet(maps), Sheet(self._values(maps))
        self._weight_sheet, self._area_sheet = (
            Sheet(torch.from_numpy(array)[None, None].to(before.device, torch.float64))
            for array in (self._weights, self._area)
        )

    def drops(self, before: Tensor, after: Tensor | Patch, regions: Patch) -> Tensor:
        with SHARED:
            if self._known is not before:
                self._remember(before)
        if isinstance(after, Patch):
            anchors, window = after.anchors, after.window
            maps = after.values.double() + self._raw_sheet.cut(anchors, window)
        else:
            maps = self._maps(after)
            anchors, window = Anchors(np.zeros((len(maps), 2), int)), Window.of(maps.shape)
        fall = self._value_sheet.cut(anchors, window) - self._values(maps)
        fill_outside(fall, anchors, window, self._weights.shape)
        drops = (fall * self._weight_sheet.cut(anchors, window)).sum((2, 3))
        if self._skip_region:
            drops -= self._within_regions(Patch(fall, anchors, window), regions)
        return drops

    def _within_regions(self, fall: Patch, regions: Patch) -> Tensor:
        weights = regions.values * self._area_sheet.cut(regions.anchors, regions.window)
        offsets = regions.anchors.cells - fall.anchors.cells
        if self._layout == ((1, 1), (0, 0)) and not offsets.any():
            return (weights * fall.over(regions.window)).sum((2, 3))
        values = fall.values
        for axis, (ratio, margin) in enumerate(zip(*self._layout, strict=True)):
            pixels = np.arange(regions.window[axis], regions.window[axis + 2])
            cells = (regions.anchors.cells[:, axis, None] + pixels - margin) // ratio
            cells -= fall.anchors.cells[:, axis, None] + fall.window[axis]
            index = to_device(cells, values)[:, None].unsqueeze(3 - axis)
            inside = index.clamp(0, values.shape[2 + axis] - 1)
            values = values.take_along_dim(inside, 2 + axis) * (inside == index)
        return (weights * values).sum((2, 3))


class DetectionScore:
    """For each detection, the largest IoU with its box times the confidence in its class."""

    support: np.ndarray | None = None

    def __init__(self, decoder: Decoder, boxes: np.ndarray, classes: np.ndarray) -> None:
        self._decoder, self._classes = decoder, classes.tolist()
        self._boxes = torch.from_numpy(boxes).double()
        self.count = len(boxes)
        corners = np.hstack([np.floor(boxes[:, 1::-1]), np.ceil(boxes[:, :1:-1])])
        self.subjects: np.ndarray | None = corners.astype(int)
        self._known: tuple[Tensor, Tensor] | None = None

    def values(self, outputs: Tensor) -> Tensor:
        self._boxes, outputs = self._boxes.to(outputs.device), outputs.double()
        pairs = zip(self._boxes, self._classes, strict=True)
        scores = [self._decoder.matches(outputs, *pair).amax(1) for pair in pairs]
        return torch.stack(scores, 1)

    def total(self, output: Tensor) -> Tensor:
        """Boxes count as fixed: an IoU at its peak has no slope, only rounding."""
        rows = self._decoder.rows(output)
        rows = torch.cat([rows[..., :4].detach(), rows[..., 4:]], -1)
        return self.values(self._decoder.rows(rows)).sum()

    def drops(self, before: Tensor, after: Tensor | Patch, regions: Patch) -> Tensor:
        if isinstance(after, Patch):
            raise TypeError("A table of boxes has no windows.")
        if self._known is None or self._known[0] is not before:
            self._known = before, self.values(before)
        return self._known[1] - self.values(after)
