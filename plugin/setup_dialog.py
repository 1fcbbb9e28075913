"""The dialog that sets the engine up and shows its diagnostics."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable

from qgis.core import Qgis
from qgis.PyQt import QtWidgets as widgets
from qgis.PyQt.QtCore import Qt

from .. import __version__
from . import settings
from .assets import icon, tr
from .background import Background
from .installer import Installer, installed_python, sizes, suitable_build
from .launcher import ENGINES, Event


class SetupDialog(widgets.QDialog):
    def __init__(self, parent: widgets.QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle(tr("Whymap: set-up and diagnostics"))
        self.setWindowIcon(icon("whymap"))
        self.setMinimumWidth(600)
        self._work = Background(self._show_event, self._finish)
        self.build = widgets.QComboBox()
        self.build.addItem(tr("The processor (CPU)"), "cpu")
        if sys.platform != "darwin":
            self.build.addItem(tr("An NVIDIA graphics card (CUDA)"), "cuda")
        self.build.setCurrentIndex(self.build.findData(suitable_build()))
        self.extras = {
            "generative": widgets.QCheckBox(tr("SAM outlines and generative inpainting")),
            "cluster": widgets.QCheckBox(tr("Sending jobs to a Dask cluster")),
        }
        self.status, self._size = _paragraph(""), _paragraph("")
        self.progress, self.facts = widgets.QProgressBar(), widgets.QTreeWidget()
        self.facts.setHeaderLabels([tr("Diagnostics"), ""])
        self.facts.setRootIsDecorated(False)
        self.facts.setMinimumHeight(300)
        self.install_button = widgets.QPushButton(tr("Set up"))
        self.remove_button = widgets.QPushButton(tr("Remove the engine"))
        self.close_button = widgets.QPushButton()
        self._lay_out()
        self.build.currentIndexChanged.connect(self._show_size)
        for box in self.extras.values():
            box.toggled.connect(self._show_size)
        self.install_button.clicked.connect(self._install)
        self.remove_button.clicked.connect(self._remove)
        self.close_button.clicked.connect(self.reject)
        self._show_size()
        self._set_busy(False)

    def _lay_out(self) -> None:
        about = tr(
            "Whymap runs models in an engine with a Python environment of its own. "
            "It is downloaded once, and changes nothing in QGIS."
        )
        form, buttons = widgets.QFormLayout(), widgets.QHBoxLayout()
        form.addRow(tr("Run on"), self.build)
        for label, box in zip((tr("Extras"), ""), self.extras.values()):
            form.addRow(label, box)
        form.addRow(tr("Size"), self._size)
        buttons.addWidget(self.remove_button)
        buttons.addStretch()
        buttons.addWidget(self.install_button)
        buttons.addWidget(self.close_button)
        layout = widgets.QVBoxLayout(self)
        layout.addWidget(_paragraph(about))
        layout.addLayout(form)
        for widget in (self.progress, self.status, self.facts):
            layout.addWidget(widget)
        layout.addLayout(buttons)
        self.install_button.setDefault(True)
        self.facts.hide()

    def present(self) -> None:
        if settings.has_engine() and not self.busy:
            python = settings.engine_python()

            def diagnose(on_event: Callable[[Event], None], stop: Callable[[], bool]) -> Event:
                with ENGINES.borrow(python) as engine:
                    return engine.run("diagnostics", {}, {}, on_event, stop)

            self.status.setText(tr("Asking the engine…"))
            self._work.start(diagnose, self._show_facts)
        self.show()
        self.raise_()

    def reject(self) -> None:
        self._work.cancel()
        if self.busy:
            self._finish(tr("Cancelled. Nothing was changed."))
        else:
            super().reject()

    def shut_down(self) -> None:
        self._work.close()
        self.deleteLater()

    def _chosen(self) -> list[str]:
        extras = [name for name, box in self.extras.items() if box.isChecked()]
        return [self.build.currentData(), *extras]

    def _show_size(self) -> None:
        text = tr("About {:.1f} GB to download, and {:.1f} GB on disk.")
        self._size.setText(text.format(*sizes(self._chosen())))

    def _install(self) -> None:
        ENGINES.release()
        build, *extras = self._chosen()
        home, network = settings.engine_home(), settings.proxy_variables()
        self._set_busy(True)
        self._work.start(
            lambda send, stop: Installer(home, build, extras, send, stop, network).install(),
            self._show_facts,
        )

    def _remove(self) -> None:
        question = tr("Remove the engine? Your layers and models stay.")
        answer = widgets.QMessageBox.question(self, "Whymap", question)
        if answer == widgets.QMessageBox.StandardButton.Yes:
            self._work.cancel()
            ENGINES.release()
            shutil.rmtree(settings.engine_home(), ignore_errors=True)
            self.facts.hide()
            self._finish(tr("The engine has been removed."))

    def _show_event(self, event: Event) -> None:
        if "progress" in event:
            self.progress.setValue(round(100 * event["progress"]))
            self.status.setText(event["text"])

    def _show_facts(self, facts: Event) -> None:
        self.facts.clear()
        for name, fact in {"Whymap": __version__, "QGIS": Qgis.QGIS_VERSION, **facts}.items():
            widgets.QTreeWidgetItem(self.facts, [name, fact]).setToolTip(1, fact)
        self.facts.resizeColumnToContents(0)
        self.facts.show()
        message = tr("The engine is ready. Whymap's algorithms are in the Processing Toolbox.")
        if python := settings.chosen_python():
            message += " " + tr("They run in {}, as your settings ask.").format(python)
        self._finish(message)

    def _finish(self, message: str) -> None:
        self.status.setText(message)
        self._set_busy(False)

    def _set_busy(self, busy: bool) -> None:
        self.busy, installed = busy, bool(installed_python(settings.engine_home()))
        for widget in (self.build, self.install_button, *self.extras.values()):
            widget.setEnabled(not busy)
        self.progress.setVisible(busy)
        self.remove_button.setVisible(installed and not busy)
        self.install_button.setText(tr("Set up again") if installed else tr("Set up"))
        self.close_button.setText(tr("Cancel") if busy else tr("Close"))
        (self.close_button if installed else self.install_button).setDefault(True)


def _paragraph(text: str) -> widgets.QLabel:
    label = widgets.QLabel(text)
    label.setWordWrap(True)
    label.setTextFormat(Qt.TextFormat.PlainText)
    return label
