"""The user's images and labels as pieces on disk, split for training, validation and testing."""

from __future__ import annotations

import csv
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...catalog.common import RADAR_UNITS
from ...errors import InputError
from ...models.card import Card
from ...window import Window
from ..io.bands import POLARISATIONS, RGB
from ..io.overlays import open_overlay
from ..io.pairing import paired_labels, stem_of
from ..io.rasters import RasterFile, rasters_in
from ..io.reading import open_rasters, read_for_model
from ..job import Job
from ..study import card_overrides

UNLABELLED = -1
MAX_CLASSES = 254
LISTS = {"train": "train", "valid": "validation", "test": "test", "bolivia": "test"}


@dataclass
class Example:
    name: str
    file: Path  # [bands + 1, h, w]: pixels with NaN for nodata, and then the labels
    counts: np.ndarray  # labelled pixels per class
    part: str = "train"

    def load(self) -> np.ndarray:
        return np.asarray(np.load(self.file, mmap_mode="r"))


@dataclass
class Examples:
    pieces: list[Example]
    card: Card
    channels: int
    files: list[str]

    def part(self, name: str) -> list[Example]:
        return [piece for piece in self.pieces if piece.part == name]


def gather(job: Job) -> Examples:
    options = job.options
    images, labels, listed = _sources(options)
    card, channels = _input_card(open_rasters([images[0], *(options["stack"] or [])]), options)
    examples = Examples([], card, channels, [])
    advance = job.feedback.part(0, 0.05).counter("Reading", len(images))
    for image, label in zip(images, labels, strict=True):
        if label is not None:
            _add_pieces(job, examples, image, label, whole=len(images) >= 5)
        advance(1)
    job.staging.protect(examples.files)
    present = sum((piece.counts for piece in examples.pieces), np.zeros(MAX_CLASSES, int))
    if np.count_nonzero(present) < 2:
        raise InputError(
            "The labels show fewer than two classes where the images have data: check that they "
            "overlap, and number the classes from 0."
        )
    count = int(np.flatnonzero(present)[-1]) + 1
    default = (
        ["dry", "water"] if listed is not None else [f"class {index}" for index in range(count)]
    )
    if len(names := options["classes"] or default) < count:
        raise InputError(f"The labels go up to class {count - 1}: give {count} class names.")
    examples.card = dataclasses.replace(card, classes=names)
    _split(job, examples.pieces, listed or {})
    return examples


def _sources(options: dict[str, Any]) -> tuple[list[Any], list[Any], dict[str, str] | None]:
    """Images, their labels, and for a Sen1Floods11 folder the part that each listed chip is in."""
    folder = Path(options["input"][0]) if isinstance(options["input"][0], str) else None
    chips = (
        sorted(folder.rglob("*_S1Hand.tif"))
        if folder and folder.is_dir() and not options["labels"]
        else []
    )
    if not (folder and chips):
        if not options["labels"]:
            raise InputError(
                "There are no labels: give label rasters, or a whole Sen1Floods11 folder."
            )
        images = rasters_in(options["input"])
        return images, paired_labels(images, options["labels"]), None
    listed: dict[str, str] = {}
    for name, part in LISTS.items():
        for path in folder.rglob(f"flood_{name}_data.csv"):
            rows = csv.reader(path.read_text("utf-8-sig", "replace").splitlines())
            listed |= {Path(row[0].strip()).stem: part for row in rows if row}
    labels = [str(path) for path in sorted(folder.rglob("*_LabelHand.tif"))]
    by_name = {stem_of(label).replace("LabelHand", "S1Hand"): label for label in labels}
    return [str(chip) for chip in chips], [by_name.get(chip.stem) for chip in chips], listed


def _input_card(files: list[RasterFile], options: dict[str, Any]) -> tuple[Card, int]:
    """What the first image holds is what the model will ask for."""
    bands = [band for file in files for band in file.bands]
    usable = [band for band in bands if not band.is_alpha and band.name != "angle"]
    bands = (
        [bands[n - 1] for n in options["band_order"] if n <= len(bands)]
        if options["band_order"]
        else usable
    )
    names = [band.name or "" for band in bands]
    size = files[0].grid.ground_size(np.array([files[0].grid.shape[::-1]]) / 2)
    card = Card(
        units="raw",
        resolution=float(f"{size[0][0]:.2g}") if size and options["resolution"] != 0 else None,
    )
    if set(names) <= POLARISATIONS:
        card = dataclasses.replace(
            card, units="db", bands=sorted((n.upper() for n in names), reverse=True)
        )
    elif options["units"] in RADAR_UNITS:
        card = dataclasses.replace(card, units="db")
    elif all(band.dtype == np.uint8 for band in bands) or names == RGB:
        card = dataclasses.replace(
            card, units="8-bit", bands=RGB if sorted(names) == sorted(RGB) else None
        )
    card = card.overridden_by(card_overrides(options))
    return card, len(card.bands or bands)


def _add_pieces(job: Job, examples: Examples, image: Any, label: Any, whole: bool) -> None:
    """With few images, blocks stand in for chips, so that there is something to split."""
    files = open_rasters([image, *(job.options["stack"] or [])], job.options["nodata"])
    log = job.log if not examples.pieces else lambda _: None
    reading = read_for_model(files, examples.channels, examples.card, job.options, log)
    overlay = open_overlay(label, reading.grid, files[0].grid)
    examples.files += [*overlay.files, *(path for file in files for path in file.dataset.files)]
    side = (
        1024 if whole else int(np.clip(np.sqrt(reading.scene.window.area / 10) // 64 * 64, 64, 512))
    )
    for window in reading.scene.window.blocks(side):
        pixels, valid = reading.scene.read(window)
        classes = overlay.read(window)
        classes = np.where(valid & (classes >= 0) & (classes != 255), classes, UNLABELLED)
        if (classes % 1).any() or classes.max() >= MAX_CLASSES:
            raise InputError(
                f"{stem_of(label)} does not hold class numbers from 0 to {MAX_CLASSES - 1}: "
                "renumber it."
            )
        if (classes >= 0).any():
            file = job.staging.scratch / f"example{len(examples.pieces)}.npy"
            np.save(
                file,
                np.concatenate([np.where(valid, pixels, np.nan), classes[None]], dtype=np.float32),
            )
            name = stem_of(image) + (
                "" if window == Window.of(reading.grid.shape) else f" at {window.top},{window.left}"
            )
            counts = np.bincount(classes[classes >= 0].astype(int), minlength=MAX_CLASSES)
            examples.pieces.append(Example(name, file, counts))


def _split(job: Job, pieces: list[Example], listed: dict[str, str]) -> None:
    split, held = job.options["split"], job.options["hold_out"]
    parts = [listed.get(piece.name.partition(" at ")[0], "unused") for piece in pieces]
    if held:
        parts = [
            "test" if any(word in piece.name for word in held) else "train" for piece in pieces
        ]
        if "test" not in parts:
            raise InputError(
                f"No labelled image has {' or '.join(held)} in its name: correct --hold-out."
            )
    elif split == "none":
        parts = ["train"] * len(pieces)
    elif split == "random" or (split == "auto" and "train" not in parts):
        place = (np.random.default_rng(job.options["seed"]).permutation(len(pieces)) + 0.5) / len(
            pieces
        )
        parts = np.array(["train", "validation", "test"])[np.digitize(place, [0.6, 0.8])].tolist()
        job.log("The data is split 60/20/20 at random.")
    if "train" not in parts:
        raise InputError("The split leaves no labelled image to train on: choose the random split.")
    for piece, part in zip(pieces, parts, strict=True):
        piece.part = part
