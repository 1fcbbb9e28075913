"""Runs batches side by side on a CPU, because one small batch cannot keep all cores busy."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_LANES = 4  # more would mostly wait for the interpreter
SHARED = threading.RLock()  # guards whatever the lanes build on first use


def in_lanes(
    work: Callable[[Item], Result], items: Sequence[Item], device: str
) -> Generator[Result]:
    """The results in order."""
    threads = torch.get_num_threads()
    lanes = min(threads, MOST_LANES, len(items)) if device == "cpu" else 1
    if lanes <= 1:
        yield from map(work, items)
    else:
        pool = ThreadPoolExecutor(lanes, "lane", torch.set_num_threads, (threads // lanes,))
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
