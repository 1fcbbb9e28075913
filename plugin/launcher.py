"""Runs jobs in engine processes, and keeps one of them warm between jobs."""

from __future__ import annotations

import contextlib
import json
import math
import shutil
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..catalog.common import STAGING_PREFIX
from ..errors import WhymapError
from .children import Cancelled, Child, clean_environment

Event = dict[str, Any]
MAIN = Path(__file__).parent.parent / "__main__.py"
IDLE_SECONDS = 600  # after which a warm engine gives its memory back
KILLED = (-9, 137)


class Engine:
    def __init__(self, python: str) -> None:
        self.python = python
        try:
            self._child = Child([python, str(MAIN), "serve"], clean_environment())
        except OSError as error:
            raise WhymapError(
                f"The engine's Python, {python}, cannot be started ({error.strerror}): "
                "correct the setting, or set the engine up again."
            ) from error

    @property
    def alive(self) -> bool:
        return self._child.process.poll() is None

    def stop(self) -> None:
        self._child.kill()

    def run(
        self,
        algorithm: str,
        options: dict[str, Any],
        outputs: dict[str, str],
        on_event: Callable[[Event], None],
        is_cancelled: Callable[[], bool],
        patience: float = 1.0,
    ) -> Event:
        """The job's result. A cancelled job is asked to end, and killed after `patience` s."""
        token, deadline = uuid.uuid4().hex, math.inf
        cancel_file = Path(tempfile.gettempdir()) / f"whymap-cancel-{token}"
        answer: Event = {}
        last_words: deque[str] = deque(maxlen=5)

        def check() -> None:
            nonlocal deadline
            if deadline == math.inf and is_cancelled():
                deadline = time.monotonic() + patience
                cancel_file.touch()
            if time.monotonic() > deadline:
                raise Cancelled

        def on_line(stream: str, line: str) -> bool:
            if stream == "err" or not line.startswith("{"):
                last_words.append(line)
                return False
            event = json.loads(line)
            if "log" in event or "progress" in event:
                on_event(event)
            else:
                answer.update(event)
            return bool(answer)

        request = {"algorithm": algorithm, "options": options, "outputs": outputs, "token": token}
        try:
            with contextlib.suppress(OSError):  # a dead engine is reported below
                line = json.dumps({**request, "cancel_file": str(cancel_file)})
                print(line, file=self._child.process.stdin, flush=True)
            self._child.follow(check, on_line)
        finally:
            if not answer:
                self.stop()
                for path in outputs.values():
                    shutil.rmtree(Path(path).parent / (STAGING_PREFIX + token), ignore_errors=True)
            cancel_file.unlink(missing_ok=True)
        if "trace" in answer:
            on_event({"log": answer["trace"]})
        if "cancelled" in answer:
            raise Cancelled
        if "result" not in answer:
            raise WhymapError(answer.get("error") or self._obituary(list(last_words)))
        return dict(answer["result"])

    def _obituary(self, last_words: list[str]) -> str:
        code = self._child.process.returncode
        if code in KILLED:
            return (
                "The engine was killed, most likely for lack of memory: close other programs, or "
                "choose a smaller tile size. Running the job again goes on from its finished "
                "blocks."
            )
        said = next((f": {line.strip()}" for line in reversed(last_words) if line.strip()), "")
        return f"The engine stopped (exit code {code}{said}): see Plugins > Whymap > Set up."


class Engines:
    """Jobs that run side by side each get an engine of their own."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._idle: Engine | None = None
        self._timer: threading.Timer | None = None

    @contextlib.contextmanager
    def borrow(self, python: str) -> Iterator[Engine]:
        engine = self._swap(None)
        if engine and (engine.python != python or not engine.alive):
            engine.stop()
            engine = None
        engine = engine or Engine(python)
        try:
            yield engine
        finally:
            if engine.alive and (spare := self._swap(engine)):
                spare.stop()

    def release(self) -> None:
        if engine := self._swap(None):
            engine.stop()

    def _swap(self, engine: Engine | None) -> Engine | None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
            if engine:
                self._timer = threading.Timer(IDLE_SECONDS, self.release)
                self._timer.daemon = True
                self._timer.start()
            previous, self._idle = self._idle, engine
            return previous


ENGINES = Engines()
