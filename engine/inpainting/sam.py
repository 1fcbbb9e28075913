"""Outlines of detections, by Segment Anything prompted with their boxes."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from ...models.torch_backend import torch_device
from .generative import as_picture, loading

BOXES_AT_ONCE = 16


class Sam:
    def __init__(self, weights: str, device: str) -> None:
        self._device = torch_device(device)
        self._last: tuple[torch.Tensor, Any] | None = None
        with loading(f"SAM ({weights})"):
            import transformers

            # The user names the repository, so no revision can be pinned. No code is taken from it.
            config = transformers.AutoConfig.from_pretrained(weights)  # nosec B615
            family = "Sam2" if "sam2" in config.model_type else "Sam"
            model = getattr(transformers, f"{family}Model").from_pretrained(
                weights, use_safetensors=True
            )
            self._processor = getattr(transformers, f"{family}Processor").from_pretrained(weights)
            self._model = model.eval().to(self._device)

    def _encoded(self, picture: torch.Tensor) -> Any:
        """The last is kept, for trying one edit after another on the same tile."""
        if self._last is None or not torch.equal(self._last[0], picture):
            self._last = picture, self._model.get_image_embeddings(picture.to(self._device))
        return self._last[1]

    @torch.no_grad()
    def outlines(self, pixels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
        """[N, h, w] masks for boxes (x0, y0, x1, y1). The costly encoder runs once."""
        given = self._processor(
            images=as_picture(pixels), input_boxes=[boxes.tolist()], return_tensors="pt"
        )
        encoded = self._encoded(given["pixel_values"])
        sizes = [given[key] for key in ("original_sizes", "reshaped_input_sizes") if key in given]
        masks = []
        for prompts in given["input_boxes"].float().to(self._device).split(BOXES_AT_ONCE, 1):
            result = self._model(
                image_embeddings=encoded, input_boxes=prompts, multimask_output=False
            )
            masks.append(
                self._processor.post_process_masks(result.pred_masks.cpu(), *sizes)[0][:, 0]
            )
        return torch.cat(masks).numpy() > 0


@functools.lru_cache(1)
def open_sam(weights: str, device: str) -> Sam:
    """Shared by the jobs of a warm engine."""
    return Sam(weights, device)
