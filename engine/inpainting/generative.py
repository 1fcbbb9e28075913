"""Diffusion models and LaMa. They run on this machine: only their weights are downloaded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from ...errors import ModelError, first_line
from ...models.backends import open_session
from ...models.torch_backend import torch_device
from ..methods.scene import Block
from .prompts import UNWANTED

# The hub name, the side of the picture, and which variant is stored as safetensors.
PUBLISHED = {
    "stable-diffusion": ("stable-diffusion-v1-5/stable-diffusion-inpainting", 512, "fp16"),
    "sdxl": ("diffusers/stable-diffusion-xl-1.0-inpainting-0.1", 1024, "fp16"),
    "flux": ("black-forest-labs/FLUX.1-dev", 1024, None),
}
LAMA, LAMA_FILE = "Carve/LaMa-ONNX", "lama_fp32.onnx"
ATTEMPTS = 3


@contextmanager
def loading(what: str) -> Iterator[None]:
    """Says how to get a missing extra or missing weights."""
    try:
        yield
    except ImportError as error:
        raise ModelError(
            f"{what} needs the generative extra: tick it in Whymap's set-up, "
            "or run pip install '.[generative]' in Whymap's folder."
        ) from error
    except ModelError:
        raise
    except Exception as error:  # the hub, its HTTP client and the loaders each have their own
        raise ModelError(
            f"{what} cannot be loaded ({first_line(error)}): check the name and the connection "
            "(a gated model needs hf auth login), or give a folder with its safetensors weights."
        ) from error


def as_picture(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8).transpose(1, 2, 0))


def _square(block: Block, hole: np.ndarray, side: int) -> tuple[Image.Image, Image.Image]:
    mask = Image.fromarray(hole.astype(np.uint8) * 255).resize((side, side), Image.Resampling.BOX)
    picture = as_picture(block.pixels).resize((side, side), Image.Resampling.LANCZOS)
    return picture, mask.point(lambda value: 255 * (value > 0))


def _pasted(block: Block, hole: np.ndarray, picture: Image.Image) -> np.ndarray:
    """These models redraw everything a little, so only the hole is taken from them."""
    painted = np.asarray(picture.resize(hole.shape[::-1], Image.Resampling.LANCZOS), np.float32)
    return np.where(hole, painted.transpose(2, 0, 1), block.pixels)


def _margin(side: int) -> int:
    return max((512 - side) // 2, side // 2)


class DiffusionInpainter:
    def __init__(
        self, family: str, weights: str | None, device: str, steps: int, guidance: float
    ) -> None:
        published, self._side, variant = PUBLISHED[family]
        self._family, self._steps, self._guidance = family, steps, guidance
        source, device = weights or published, torch_device(device)
        if source != published:
            variant = "fp16" if any(Path(source).glob("*/*.fp16.safetensors")) else None
        half = torch.bfloat16 if family == "flux" else torch.float16
        with loading(f"The inpainter {source}"):
            import diffusers

            pipeline = diffusers.AutoPipelineForInpainting.from_pretrained(
                source,
                use_safetensors=True,
                variant=variant,
                torch_dtype=half if device == "cuda" else torch.float32,
            )
            if family != "flux":
                scheduler = diffusers.DPMSolverMultistepScheduler
                pipeline.scheduler = scheduler.from_config(pipeline.scheduler.config)
                self._side = pipeline.unet.config.sample_size * pipeline.vae_scale_factor
            pipeline.set_progress_bar_config(disable=True)
            self._pipeline = pipeline.to(device)

    margin = staticmethod(_margin)

    def paint(self, block: Block, hole: np.ndarray, prompt: str, seed: int) -> np.ndarray:
        picture, mask = _square(block, hole, self._side)
        generator = torch.Generator().manual_seed(seed)
        for _ in range(ATTEMPTS):
            result = self._pipeline(
                prompt=prompt,
                image=picture,
                mask_image=mask,
                height=self._side,
                width=self._side,
                strength=1.0,
                num_inference_steps=self._steps,
                guidance_scale=self._guidance,
                generator=generator,
                **({} if self._family == "flux" else {"negative_prompt": UNWANTED}),
            )
            # A content filter returns black, which would pass for a very effective edit.
            if not any(getattr(result, "nsfw_content_detected", None) or []):
                return _pasted(block, hole, result.images[0])
        raise ModelError(
            "The inpainter's content filter rejects its own pictures: change the prompt."
        )


class LamaInpainter:
    """LaMa as ONNX: an image in 0..1 and a mask go in, an image in 0..255 or 0..1 comes out."""

    def __init__(self, weights: str | None, device: str) -> None:
        source = weights or LAMA
        with loading(f"The inpainter {source}"):
            path = Path(source)
            if not path.exists():
                from huggingface_hub import hf_hub_download

                # The user names the repository, so no revision can be pinned.
                path = Path(hf_hub_download(source, LAMA_FILE))  # nosec B615
            self._session = open_session(
                (path / LAMA_FILE if path.is_dir() else path).read_bytes(), device
            )
            self._inputs = {value.shape[1]: value for value in self._session.get_inputs()}
            side = self._inputs[3].shape[2]
        self._side = side if isinstance(side, int) else 512

    margin = staticmethod(_margin)

    def paint(self, block: Block, hole: np.ndarray, prompt: str, seed: int) -> np.ndarray:
        picture, mask = (
            np.asarray(part, np.float32) / 255 for part in _square(block, hole, self._side)
        )
        feed = {
            self._inputs[3].name: picture.transpose(2, 0, 1)[None],
            self._inputs[1].name: mask[None, None],
        }
        painted = self._session.run(None, feed)[0][0]
        return _pasted(block, hole, as_picture(painted * (255 if painted.max() <= 1.5 else 1)))
