"""Work that runs beside the window, one piece at a time. A new piece cancels the last."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from qgis.PyQt.QtCore import QObject, pyqtSignal

from .children import Cancelled
from .launcher import Event

Work = Callable[[Callable[[Event], None], Callable[[], bool]], Any]


class Background(QObject):
    """Callbacks run on the main thread, and never for work that has been cancelled."""

    _call = pyqtSignal(object, object, object)

    def __init__(self, on_event: Callable[[Event], None], on_error: Callable[[str], None]) -> None:
        super().__init__()
        self._on_event, self._on_error = on_event, on_error
        self._thread, self._cancelled = ThreadPoolExecutor(1), threading.Event()
        self._call.connect(self._deliver)

    def start(self, work: Work, on_done: Callable[[Any], None]) -> None:
        self.cancel()
        self._cancelled = threading.Event()
        self._thread.submit(self._run, work, on_done, self._cancelled)

    def cancel(self) -> None:
        self._cancelled.set()

    def close(self) -> None:
        self.cancel()
        self._thread.shutdown()

    def _run(self, work: Work, on_done: Callable[[Any], None], cancelled: threading.Event) -> None:
        if cancelled.is_set():
            return
        try:
            result = work(lambda e: self._call.emit(cancelled, self._on_event, e), cancelled.is_set)
            self._call.emit(cancelled, on_done, result)
        except Cancelled:
            return
        except Exception as error:  # nobody else would ever see it
            self._call.emit(cancelled, self._on_error, str(error))

    def _deliver(self, cancelled: threading.Event, to: Callable[[Any], None], value: Any) -> None:
        if not cancelled.is_set():
            to(value)
