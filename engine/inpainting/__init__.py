"""Inpainters, behind one interface that serves counterfactuals and occlusion's `inpaint` fill."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from ...errors import OptionError
from ...window import Window
from ..methods.regions import Region
from ..methods.scene import Block, Scene
from ..methods.tiling import TiledModel
from .prompts import REMOVE


class Inpainter(Protocol):
    def margin(self, side: int) -> int:
        """How much of the surroundings it wants to see around a hole of this size."""

    def paint(self, block: Block, hole: np.ndarray, prompt: str, seed: int) -> np.ndarray:
        """The block's pixels with the hole painted over. Only valid pixels may be imitated."""


def open_inpainter(options: dict[str, Any], network: TiledModel) -> Inpainter:
    if options["inpainter"] == "patch":
        from .patches import PatchInpainter

        return PatchInpainter()
    from .generative import DiffusionInpainter, LamaInpainter

    require_colour(network, f"The {options['inpainter']} inpainter")
    if options["inpainter"] == "lama":
        return LamaInpainter(options["inpainter_weights"], options["device"])
    names = ("inpainter", "inpainter_weights", "device", "inference_steps", "guidance")
    return DiffusionInpainter(*(options[name] for name in names))


def require_colour(network: TiledModel, user: str) -> None:
    if (network.scene.bands, network.scene.divisor) != (3, 255):
        raise OptionError(f"{user} needs a colour image: use box masks and the patch inpainter.")


def surroundings(inpainter: Inpainter, box: Window, scene: Window) -> Window:
    """A square around the box, moved inwards at the scene's edges."""
    side = max(box.shape) + 2 * inpainter.margin(max(box.shape))
    top, left = (
        max(min((box[axis] + box[axis + 2] - side) // 2, scene[axis + 2] - side), 0)
        for axis in (0, 1)
    )
    return Window(top, left, top + side, left + side).clip(scene)


@dataclass(frozen=True)
class InpaintFill:
    inpainter: Inpainter
    prompt: str | None = None

    def __call__(
        self, scene: Scene, region: Region, block: Block, rng: np.random.Generator
    ) -> np.ndarray:
        window = surroundings(self.inpainter, region.window, scene.window)
        hole, index = np.zeros(window.shape, bool), region.window.index_in(window)
        hole[index] = region.mask & block.valid
        seed = int(rng.integers(2**31))
        return self.inpainter.paint(scene.read(window), hole, self.prompt or REMOVE, seed)[index]
