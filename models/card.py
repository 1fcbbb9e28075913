"""The model card: what a network expects and what its output means."""

from __future__ import annotations

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from ..catalog.common import ACTIVATIONS, MODEL_UNITS, TASKS
from ..errors import ModelError

VERSION_KEY, VERSION = "whymap_card", 1
METADATA_KEY = "whymap"


@dataclass(frozen=True)
class Card:
    """None means not stated. The network gets (clip(pixel) / divisor - mean) / std."""

    name: str | None = None
    task: str | None = None
    bands: list[str] | None = None
    units: str | None = None
    clip_min: list[float] | None = None
    clip_max: list[float] | None = None
    divisor: float | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    nodata_fill: list[float] | None = None
    tile: int | None = None
    overlap: int | None = None
    resolution: float | None = None
    output: str | None = None
    activation: str | None = None
    output_scale: float | None = None
    classes: list[str] | None = None
    target: str | None = None
    iou: float | None = None
    description: str | None = None
    credit: str | None = None
    license: str | None = None
    metrics: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, kind = getattr(self, field.name), str(field.type).removesuffix(" | None")
            if value is not None and not _is_a(kind, value):
                raise ModelError(f"The card's {field.name} must be {KINDS[kind]}, not {value!r}.")
        for name, choices in (("task", TASKS), ("units", MODEL_UNITS), ("activation", ACTIVATIONS)):
            if getattr(self, name) not in (None, *choices):
                raise ModelError(f"The card's {name} must be one of {', '.join(choices)}.")
        sizes = [self.divisor, self.tile, self.resolution, self.iou, *(self.std or [])]
        if any(size is not None and size <= 0 for size in sizes) or (self.overlap or 0) < 0:
            raise ModelError("The card's divisor, std, tile, resolution and iou must be above 0.")

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Card:
        fields = dict(stored)
        version = fields.pop(VERSION_KEY, VERSION)
        if version != VERSION:
            raise ModelError(f"The model card has version {version!r}: upgrade Whymap to read it.")
        unknown = sorted(set(fields) - {field.name for field in dataclasses.fields(cls)})
        if unknown:
            raise ModelError(
                f"The model card has the unknown field {unknown[0]!r}: correct it "
                "(see docs/models.md), or move the file away if it is not a card."
            )
        return cls(**fields)

    def stated(self) -> dict[str, Any]:
        return {key: value for key, value in dataclasses.asdict(self).items() if value is not None}

    def to_json(self) -> dict[str, Any]:
        return {VERSION_KEY: VERSION, **self.stated()}

    def overridden_by(self, other: Card) -> Card:
        return dataclasses.replace(self, **other.stated())


KINDS = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "list[str]": "a list of names",
    "list[float]": "a list of numbers",
    "dict[str, Any]": "an object",
}


def _is_a(kind: str, value: Any) -> bool:
    if kind.startswith("list"):
        return isinstance(value, list) and bool(value) and all(_is_a(kind[5:-1], v) for v in value)
    if kind == "float":
        return type(value) in (int, float) and math.isfinite(value)
    return type(value) is {"str": str, "int": int}.get(kind, dict)
