"""Batches that shrink when they do not fit in memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ..errors import ModelError

Result = TypeVar("Result")
SIGNS = ("out of memory", "failed to allocate", "can't allocate", "bad_alloc", "bad allocation")


def is_out_of_memory(error: BaseException) -> bool:
    """Neither runtime has one exception type for this."""
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in SIGNS)


class Batcher:
    """Remembers the largest batch that has not failed."""

    def __init__(self, limit: int) -> None:
        self.limit = limit

    def map(self, work: Callable[[slice], Result], count: int) -> list[Result]:
        results, start = [], 0
        while start < count:
            size = min(self.limit, count - start)
            try:
                results.append(work(slice(start, start + size)))
                start += size
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1:
                    message = "Even one tile does not fit in memory: choose a smaller tile size."
                    raise ModelError(message) from error
                self.limit = size // 2
        return results
