"""Counterfactual scenes: objects painted out, replaced, or laid on another background."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage

from ...window import Window
from ..inpainting import Inpainter, surroundings
from .detection import Detections
from .scene import Block, Scene

PAD, FEATHER = 3, 1.0  # pixels, as in the paper
FEATHER_REACH = 2
SHAM_ATTEMPTS = 200


class Mask(NamedTuple):
    window: Window
    values: np.ndarray

    def within(self, window: Window) -> np.ndarray:
        found, part = np.zeros(window.shape, bool), self.window.clip(window)
        if part.area:
            found[part.index_in(window)] = self.values[part.index_in(self.window)]
        return found

    def padded(self, pixels: int, scene: Window) -> Mask:
        window = self.window.grow(pixels).clip(scene)
        return Mask(window, ndimage.distance_transform_edt(~self.within(window)) <= pixels)

    def feathered(self, window: Window) -> np.ndarray:
        """Opacity: 1 on the mask, fading to 0 within FEATHER_REACH of it."""
        hard = self.within(window.grow(FEATHER_REACH)).astype(np.float32)
        soft = ndimage.gaussian_filter(hard, FEATHER, radius=FEATHER_REACH)
        return np.asarray(np.maximum(hard, soft)[window.index_in(window.grow(FEATHER_REACH))])


class MaskSet:
    def __init__(self, masks: Sequence[Mask]) -> None:
        self._masks = masks
        self._boxes = np.array([mask.window for mask in masks]).reshape(-1, 4)

    def near(self, window: Window) -> list[int]:
        hits = (self._boxes[:, :2] < window[2:]) & (self._boxes[:, 2:] > window[:2])
        return [int(index) for index in np.flatnonzero(hits.all(1))]

    def union(self, window: Window, start: int = 0) -> Mask:
        found = np.zeros(window.shape, bool)
        for index in self.near(window):
            if index >= start:
                found |= self._masks[index].within(window)
        return Mask(window, found)


class EditedScene(Scene):
    """`step` is the smallest change that the raster's type can hold, or 0 for floats."""

    def __init__(self, scene: Scene, step: float) -> None:
        self.bands, self.window, self.divisor = scene.bands, scene.window, scene.divisor
        self.original, self._step = scene, step
        self.windows: list[Window] = []
        self._layers: list[Callable[[Window], tuple[np.ndarray, np.ndarray]]] = []

    def lay(self, window: Window, layer: Callable[[Window], tuple[np.ndarray, np.ndarray]]) -> None:
        """`layer` gives pixels and their opacity for any part of `window`."""
        self.windows.append(window)
        self._layers.append(layer)

    def paste(self, window: Window, pixels: np.ndarray, opacity: np.ndarray) -> None:
        self.lay(
            window, lambda part: (pixels[part.index_in(window)], opacity[part.index_in(window)])
        )

    def touches(self, window: Window) -> bool:
        return any(edited.clip(window).area for edited in self.windows)

    def read_inside(self, window: Window) -> Block:
        block = self.original.read(window)
        for edited, layer in zip(self.windows, self._layers, strict=True):
            if (part := edited.clip(window)).area:
                pixels, opacity = layer(part)
                old, opacity = (
                    block.pixels[part.index_in(window)],
                    opacity * block.valid[part.index_in(window)],
                )
                new = old + (pixels - old) * opacity
                new = np.round(new / self._step) * self._step if self._step else new
                old[:] = np.where(opacity > 0, new, old)
        return block


@dataclass
class Painter:
    """Paints masks over, one after the other, without imitating any animal."""

    inpainter: Inpainter
    prompt: str
    seed: int
    cut_outs: Sequence[Image.Image] = ()

    def apply(
        self,
        edited: EditedScene,
        masks: Sequence[Mask],
        others: Detections,
        advance: Callable[[float], None],
    ) -> None:
        waiting = MaskSet(masks)
        for index, mask in enumerate(masks):
            reach = mask.window.grow(FEATHER_REACH).clip(edited.window)
            window = surroundings(self.inpainter, reach, edited.window)
            pixels, valid = edited.read(window)
            opacity = mask.feathered(window)
            usable = valid & ~others.mask(window) & ~waiting.union(window, index + 1).values
            painted = self.inpainter.paint(
                Block(pixels, usable), valid & (opacity > 0), self.prompt, self.seed
            )
            edited.paste(
                reach,
                painted[reach.index_in(window)].copy(),
                opacity[reach.index_in(window)].copy(),
            )
            if self.cut_outs:
                edited.paste(mask.window, *_fitted(self.cut_outs[index % len(self.cut_outs)], mask))
            advance(1)


def _fitted(cut_out: Image.Image, mask: Mask) -> tuple[np.ndarray, np.ndarray]:
    """The cut-out, turned along the mask and as large as fits inside it."""
    points = np.argwhere(mask.values)
    down, across = np.linalg.eigh(np.cov(points.T))[1][:, -1]
    upright = 90 * (cut_out.height > cut_out.width)
    turned = cut_out.rotate(
        upright - np.degrees(np.arctan2(down, across)), Image.Resampling.BICUBIC, expand=True
    )
    turned = turned.crop(turned.getbbox())
    largest = min(mask.window.shape[0] / turned.height, mask.window.shape[1] / turned.width)
    for scale in largest * np.linspace(1, 0.5, 11):
        small = turned.resize(
            (max(round(turned.width * scale), 1), max(round(turned.height * scale), 1))
        )
        canvas = Image.new("RGBA", mask.window.shape[::-1])
        row, column = points.mean(0) + 0.5
        canvas.paste(small, (round(column - small.width / 2), round(row - small.height / 2)))
        layers = np.asarray(canvas, np.float32).transpose(2, 0, 1)
        if layers[3][mask.values].sum() >= 0.98 * layers[3].sum():
            break
    return layers[:3], layers[3] / 255 * mask.values


def mirrored(picture: np.ndarray, window: Window) -> np.ndarray:
    """A window of the picture repeated in mirror image, to cover any area without a seam."""
    for axis in (0, 1):
        length = picture.shape[1 + axis]
        places = np.arange(window[axis], window[axis + 2]) % (2 * length)
        picture = picture.take(np.minimum(places, 2 * length - 1 - places), 1 + axis)
    return picture


def lay_background(
    edited: EditedScene, picture: np.ndarray, where: Sequence[Window], kept: Sequence[Mask]
) -> None:
    """`where` must not overlap."""
    animals = MaskSet(kept)

    def layer(window: Window) -> tuple[np.ndarray, np.ndarray]:
        return mirrored(picture, window), 1 - animals.union(window.grow(FEATHER_REACH)).feathered(
            window
        )

    for window in where:
        edited.lay(window, layer)


def is_free(scene: Scene, animals: Detections, window: Window) -> bool:
    clear = not animals.mask(window.grow(2 * PAD + FEATHER_REACH)).any()
    return clear and bool(scene.read(window).valid.all())


def sham_masks(
    scene: Scene, masks: Sequence[Mask], animals: Detections, seed: int
) -> list[Mask | None]:
    """Each mask moved to a place nearby that has no animal; None if there is no such place."""
    moved: list[Mask | None] = []
    for index, mask in enumerate(masks):
        rng, side = np.random.default_rng([seed, index]), max(mask.window.shape)
        reaches = np.linspace(1, 4, SHAM_ATTEMPTS) * side
        places = (
            mask.window.shift(*rng.uniform(-r, r, 2).round().astype(int).tolist()) for r in reaches
        )
        place = next((window for window in places if is_free(scene, animals, window)), None)
        moved.append(place and Mask(place, mask.values))
    return moved
