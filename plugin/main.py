"""What QGIS loads: the provider and, on the desktop, a menu and a map tool."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from qgis.core import Qgis, QgsApplication
from qgis.PyQt.QtCore import QCoreApplication, QTranslator
from qgis.PyQt.QtWidgets import QAction, QPushButton

from ..processing.provider import WhymapProvider
from . import settings
from .assets import RESOURCES, icon, tr
from .launcher import ENGINES

MENU = "&Whymap"


class WhymapPlugin:
    def __init__(self, iface: Any) -> None:
        self.iface = iface
        self.provider: WhymapProvider | None = None
        self.explainer: Any = None
        self.dialog: Any = None
        self._actions: list[QAction] = []
        self._offer: Any = None
        self._translator = QTranslator()
        if self._translator.load(f"whymap_{QgsApplication.locale()}", str(RESOURCES / "i18n")):
            QCoreApplication.installTranslator(self._translator)

    def initProcessing(self) -> None:
        if self.provider is None:
            self.provider = WhymapProvider()
            QgsApplication.processingRegistry().addProvider(self.provider)
            # Only now, because a graphical model finds its steps through the registry.
            self.provider.refreshAlgorithms()

    def initGui(self) -> None:
        self.initProcessing()
        self.explain_action = self._add("explain", tr("Explain here"), self.explain_here)
        self.explain_action.setCheckable(True)
        self.iface.addToolBarIcon(self.explain_action)
        self._add("setup", tr("Set up and diagnostics…"), self.show_setup)
        if not settings.has_engine():
            bar, button = self.iface.messageBar(), QPushButton(tr("Set up…"))
            self._offer = bar.createMessage("Whymap", tr("The engine needs a one-time download."))
            self._offer.layout().addWidget(button)
            self._offer.destroyed.connect(lambda: setattr(self, "_offer", None))
            button.clicked.connect(self.show_setup)
            bar.pushWidget(self._offer, Qgis.MessageLevel.Info, 0)

    def _add(self, icon_name: str, text: str, slot: Callable[[], None]) -> QAction:
        action = QAction(icon(icon_name), text, self.iface.mainWindow())
        action.triggered.connect(slot)
        self.iface.addPluginToMenu(MENU, action)
        self._actions.append(action)
        return action

    def show_setup(self) -> None:
        from .setup_dialog import SetupDialog

        self._withdraw_offer()
        self.dialog = self.dialog or SetupDialog(self.iface.mainWindow())
        self.dialog.present()

    def explain_here(self) -> None:
        from .explainer import Explainer

        if not settings.has_engine():
            self.explain_action.setChecked(False)
            self.show_setup()
            return
        self.explainer = self.explainer or Explainer(self.iface, self.explain_action)
        self.explainer.activate()

    def _withdraw_offer(self) -> None:
        if self._offer:
            self.iface.messageBar().popWidget(self._offer)
            self._offer = None

    def unload(self) -> None:
        self._withdraw_offer()
        for part in filter(None, (self.explainer, self.dialog)):
            part.shut_down()
        for action in self._actions:
            self.iface.removePluginMenu(MENU, action)
            self.iface.removeToolBarIcon(action)
            action.deleteLater()
        QgsApplication.processingRegistry().removeProvider("whymap")
        ENGINES.release()
