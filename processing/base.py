"""What all of Whymap's algorithms share: names, icons, and the way that events and errors show."""

from __future__ import annotations

import html
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from qgis.core import QgsProcessingAlgorithm, QgsProcessingException, QgsProcessingFeedback
from qgis.PyQt.QtGui import QIcon

from ..catalog.declarations import Algorithm
from ..errors import WhymapError
from ..plugin.assets import RESOURCES, icon, tr
from ..plugin.launcher import Event
from .parameters import definitions

PROGRESS_LINES = 10  # Processing writes each progress text to the log, so few are passed on


class WhymapAlgorithm(QgsProcessingAlgorithm):
    def __init__(self, declared: Algorithm) -> None:
        super().__init__()
        self.declared = declared

    def createInstance(self) -> WhymapAlgorithm:
        return type(self)(self.declared)

    def name(self) -> str:
        return self.declared.name

    def displayName(self) -> str:
        return tr(self.declared.label)

    def groupId(self) -> str:
        return self.declared.group.lower()

    def group(self) -> str:
        return tr(self.declared.group)

    def icon(self) -> QIcon:
        return icon(self.declared.name)

    def svgIconPath(self) -> str:
        return str(RESOURCES / "icons" / f"{self.declared.name}.svg")

    def shortDescription(self) -> str:
        return tr(self.declared.help).split(". ")[0]

    def shortHelpString(self) -> str:
        basic = [p for p in self.declared.parameters if not p.advanced and not p.required]
        lines = [f"<b>{html.escape(tr(p.label))}</b>: {html.escape(tr(p.help))}" for p in basic]
        return "\n".join([html.escape(tr(self.declared.help)), *lines])

    def initAlgorithm(self, configuration: object = None) -> None:
        for parameter in self.declared.parameters:
            for definition in definitions(parameter):
                self.addParameter(definition)


def relay_to(feedback: QgsProcessingFeedback) -> Callable[[Event], None]:
    shown = None

    def relay(event: Event) -> None:
        nonlocal shown
        if "log" in event:
            feedback.pushInfo(event["log"])
            return
        feedback.setProgress(100 * event["progress"])
        stage = event["text"].split(":")[0], ":" in event["text"]
        if shown != (shown := (stage, int(event["progress"] * PROGRESS_LINES))):
            feedback.setProgressText(event["text"])

    return relay


@contextmanager
def plain_errors() -> Iterator[None]:
    """Processing shows its own exception as a sentence, and any other with a traceback."""
    try:
        yield
    except WhymapError as error:
        raise QgsProcessingException(str(error)) from None
