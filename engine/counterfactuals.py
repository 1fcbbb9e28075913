"""The masks and the edited scenes that a counterfactual job's options ask for."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..errors import InputError, OptionError, first_line
from ..window import Window
from .feedback import Feedback
from .inpainting import Inpainter, open_inpainter, prompts, require_colour
from .io.rasters import rasters_in
from .methods import editing
from .methods.detection import corners
from .methods.editing import EditedScene, Mask
from .methods.scene import Block
from .study import Study

REMOVAL_PAD = 0.06  # of an object's length: its shadow and blurred rim must go too
MOSAIC_BACKGROUNDS = 3


class Editor:
    def __init__(self, study: Study) -> None:
        self._study, self._options = study, study.options
        self._generative = self._options["inpainter"] not in ("patch", "lama")
        files = (
            rasters_in(self._options["images"] or []) if self._options["edit"] != "remove" else []
        )
        study.job.staging.protect(files)
        self._pictures = {Path(file).name: _open_picture(file) for file in files}
        if files:
            require_colour(study.network, "Pasting pictures")
        if self._options["edit"] == "replace" and not files and not self._generative:
            raise OptionError(
                "replace needs something to put in: give cut-outs (--images), or choose a "
                "diffusion inpainter."
            )
        if unknown := set(self._options["environments"] or []) - prompts.ENVIRONMENTS.keys():
            raise OptionError(
                f"There is no environment {min(unknown)!r}: choose from "
                f"{', '.join(prompts.ENVIRONMENTS)}."
            )
        if self._options["environments"] and not self._generative:
            raise OptionError(
                "Environments are generated: choose a diffusion inpainter, or give images."
            )

    @cached_property
    def _inpainter(self) -> Inpainter:
        return open_inpainter(self._options, self._study.network)

    def masks(self, feedback: Feedback) -> list[Mask]:
        study, found = self._study, self._study.detections
        masks = [Mask(box, np.ones(box.shape, bool)) for box in found.windows()]
        if self._options["mask"] == "sam":
            self._outline(masks, feedback)
        share = 0 if self._options["edit"] == "background" else REMOVAL_PAD
        pads = np.maximum(np.round(share * found.lengths()), editing.PAD).astype(int).tolist()
        return [mask.padded(pad, study.scene.window) for mask, pad in zip(masks, pads, strict=True)]

    def _outline(self, masks: list[Mask], feedback: Feedback) -> None:
        study, found = self._study, self._study.detections
        require_colour(study.network, "SAM")
        from .inpainting.sam import open_sam

        sam = open_sam(self._options["sam_model"], self._options["device"])
        tiles = study.network.tiles()
        advance = feedback.counter("Outlining", len(np.unique(found.tiles)))
        for index in np.unique(found.tiles):
            window, members = (
                tiles[index].window.clip(study.scene.window),
                np.flatnonzero(found.tiles == index),
            )
            pixels = study.network.filled(study.scene.read(window))
            outlines = sam.outlines(pixels, found.boxes[members] - np.tile(corners(window)[:2], 2))
            for member, outline in zip(members, outlines, strict=True):
                around = masks[member].window.grow(editing.PAD).clip(window)
                if outline[around.index_in(window)].any():  # where SAM finds nothing, the box stays
                    masks[member] = Mask(around, outline[around.index_in(window)].copy())
            advance(1)

    def scenes(
        self, masks: list[Mask], shams: list[Mask], feedback: Feedback
    ) -> Iterator[tuple[str, EditedScene, EditedScene]]:
        """For each environment: its name, the edited scene, and the sham."""
        study, edit = self._study, self._options["edit"]
        step = study.reading.conversion.gain if study.reading.dtype.kind in "iu" else 0
        others = study.all_detections[~study.chosen]
        if edit != "background":
            default = (
                prompts.REPLACE if edit == "replace" and not self._pictures else prompts.REMOVE
            )
            cut_outs = list(self._pictures.values())
            painter = editing.Painter(
                self._inpainter, self._options["prompt"] or default, self._options["seed"], cut_outs
            )
            advance = feedback.counter("Editing", len(masks) + len(shams))
            edited, sham = EditedScene(study.scene, step), EditedScene(study.scene, step)
            painter.apply(edited, masks, others, advance)
            painter.apply(sham, shams, study.all_detections, advance)
            yield edit, edited, sham
            return
        tiles = study.network.tiles()
        seen = editing.MaskSet(
            [Mask(tiles[i].window, np.ones(0)) for i in np.unique(study.detections.tiles)]
        )
        where = [tile.core for tile in tiles if seen.near(tile.core)]
        kept = masks + [Mask(box, np.ones(box.shape, bool)) for box in others.windows()]
        for name, picture in self._backgrounds(max(tiles[0].window.shape)):
            edited, sham = EditedScene(study.scene, step), EditedScene(study.scene, step)
            editing.lay_background(edited, picture, where, kept)
            for mask in shams:
                sham.paste(
                    mask.window, editing.mirrored(picture, mask.window), mask.feathered(mask.window)
                )
            yield name, edited, sham

    def _backgrounds(self, side: int) -> Iterator[tuple[str, np.ndarray]]:
        options = self._options
        if self._pictures:
            for name, picture in self._pictures.items():
                yield name, np.asarray(picture.convert("RGB"), np.float32).transpose(2, 0, 1)
        elif self._generative:
            named = {
                name: prompts.ENVIRONMENTS[name]
                for name in options["environments"] or prompts.ENVIRONMENTS
            }
            everywhere = np.ones((side, side), bool)
            blank = Block(np.full((3, side, side), 127, np.float32), everywhere)
            for name, prompt in (
                {"prompt": options["prompt"]} if options["prompt"] else named
            ).items():
                yield name, self._inpainter.paint(blank, everywhere, prompt, options["seed"])
        else:
            for number, window in enumerate(self._free_windows(side), 1):
                yield f"mosaic {number}", self._study.scene.read(window).pixels

    def _free_windows(self, side: int) -> list[Window]:
        study, rng = self._study, np.random.default_rng(self._options["seed"])
        for size in (side, side // 2, side // 4, side // 8):
            squares = [
                w for w in study.scene.window.blocks(max(size, 1)) if w.shape == (size, size)
            ]
            shuffled = (squares[index] for index in rng.permutation(len(squares)))
            free = (w for w in shuffled if editing.is_free(study.scene, study.all_detections, w))
            # Black padding that is not declared as nodata is no background.
            filled = (w for w in free if study.scene.read(w).pixels.any(0).mean() > 0.9)
            if found := list(itertools.islice(filled, MOSAIC_BACKGROUNDS)):
                return found
        raise InputError(
            "No part of the mosaic is free of animals: give background images (--images)."
        )


def _open_picture(path: str) -> Image.Image:
    try:
        with Image.open(path) as picture:
            upright = ImageOps.exif_transpose(picture).convert("RGBA")
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(
            f"{Path(path).name} is not a readable picture ({first_line(error)}): give a PNG or "
            "JPEG."
        ) from error
    if not upright.getbbox():
        raise InputError(
            f"{Path(path).name} is wholly transparent: give a picture that shows something."
        )
    return upright
