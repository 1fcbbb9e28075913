"""A rectangle of pixels."""

from __future__ import annotations

from collections.abc import Iterator
from types import EllipsisType
from typing import NamedTuple


class Window(NamedTuple):
    """Rows top..bottom and columns left..right, ends excluded. It may hang over an edge."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Window:
        """The whole of an array whose last two axes are rows and columns."""
        return cls(0, 0, shape[-2], shape[-1])

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def clip(self, other: Window) -> Window:
        """The common part. Where there is none, an empty window that lies inside `other`."""
        top = min(max(self.top, other.top), other.bottom)
        left = min(max(self.left, other.left), other.right)
        bottom, right = min(self.bottom, other.bottom), min(self.right, other.right)
        return Window(top, left, max(bottom, top), max(right, left))

    def grow(self, margin: int) -> Window:
        top, left, bottom, right = self
        return Window(top - margin, left - margin, bottom + margin, right + margin)

    def shift(self, rows: int, columns: int) -> Window:
        top, left, bottom, right = self
        return Window(top + rows, left + columns, bottom + rows, right + columns)

    def relative_to(self, other: Window) -> Window:
        """This window, counted from the corner of `other`."""
        return self.shift(-other.top, -other.left)

    def index_in(self, other: Window) -> tuple[EllipsisType, slice, slice]:
        """The index of this window in an array that covers `other`."""
        return (..., *self.relative_to(other).slices)

    def blocks(self, side: int) -> Iterator[Window]:
        """Squares that cover this window, row by row, the last ones clipped."""
        for top in range(self.top, self.bottom, side):
            for left in range(self.left, self.right, side):
                yield Window(top, left, top + side, left + side).clip(self)
