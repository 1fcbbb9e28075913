"""The kinds of things that can be declared, and the checks of a job's options."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Any

from ..errors import OptionError

NUMBERS = {"int": int, "float": float}


@dataclass(frozen=True)
class Parameter:
    """Kinds: int, float, bool, text, choice, extent, model, file, raster, layer.

    With `many`, the value is a list, and numbers, texts and choices may be joined by commas.
    """

    name: str
    kind: str
    label: str
    help: str
    default: Any = None
    choices: tuple[str, ...] = ()
    low: float | None = None
    high: float | None = None
    many: bool = False
    folders: bool = False  # a folder stands for the files in it
    required: bool = False
    advanced: bool = False

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def is_path(self) -> bool:
        return self.kind in ("model", "file", "raster", "layer")

    def parse(self, value: Any) -> Any:
        if value is None or (isinstance(value, (str, list, tuple)) and len(value) == 0):
            if self.required and self.default is None:
                raise OptionError(f"{self.label} ({self.flag}) is missing: give it.")
            return list(self.default) if isinstance(self.default, tuple) else self.default
        if self.kind == "extent":
            return self._parse_extent(value)
        if not self.many:
            return self._parse_one(value)
        values = value if isinstance(value, (list, tuple)) else [value]
        if not self.is_path:
            values = [part.strip() for entry in values for part in str(entry).split(",")]
        return [self._parse_one(entry) for entry in values]

    def _refuse(self, value: Any, expected: str) -> OptionError:
        return OptionError(f"{self.label} ({self.flag}) must be {expected}, not {value!r}.")

    def _parse_one(self, value: Any) -> Any:
        if self.kind in NUMBERS:
            return self._parse_number(value)
        if self.kind == "choice" and value not in self.choices:
            raise self._refuse(value, "one of " + ", ".join(self.choices))
        if self.kind == "bool" and value not in (True, False):
            raise self._refuse(value, "true or false")
        if self.kind == "text":
            return str(value)
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    def _parse_number(self, value: Any) -> Any:
        try:
            number = float(value)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number) or (self.kind == "int" and number % 1):
            raise self._refuse(value, "a whole number" if self.kind == "int" else "a number")
        if self.low is not None and number < self.low:
            raise self._refuse(value, f"at least {self.low:g}")
        if self.high is not None and number > self.high:
            raise self._refuse(value, f"at most {self.high:g}")
        return NUMBERS[self.kind](number)

    def _parse_extent(self, value: Any) -> list[float]:
        try:
            west, south, east, north = map(
                float, value.split(",") if isinstance(value, str) else value
            )
        except (TypeError, ValueError):
            raise self._refuse(value, "xmin,ymin,xmax,ymax") from None
        if not (west < east and south < north and math.isfinite(east - west + north - south)):
            raise self._refuse(value, "xmin,ymin,xmax,ymax with each minimum below its maximum")
        return [west, south, east, north]


@dataclass(frozen=True)
class Output:
    """A file that a job writes. Not every kind of model gives every output."""

    file: str
    label: str
    loaded: bool = True  # whether the toolbox makes it and adds it to the map by default
    height: int = 0  # in the stack of layers

    @property
    def name(self) -> str:
        return self.file.split(".")[0]

    @property
    def suffix(self) -> str:
        return self.file.split(".")[1]


@dataclass(frozen=True)
class Algorithm:
    name: str
    label: str
    group: str
    help: str
    parameters: tuple[Parameter, ...]
    outputs: tuple[Output, ...]
    results: tuple[tuple[str, str], ...] = ()  # the headline numbers: name and label

    def parameter(self, name: str) -> Parameter | None:
        return next((parameter for parameter in self.parameters if parameter.name == name), None)

    def parse(self, given: dict[str, Any]) -> dict[str, Any]:
        """Every option, checked and with defaults filled in."""
        for name in given:
            if self.parameter(name) is None:
                raise OptionError(f"{self.name} has no option {name!r}: see whymap {self.name} -h.")
        return {p.name: p.parse(given.get(p.name)) for p in self.parameters}
