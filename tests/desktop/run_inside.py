"""QGIS runs this at start-up. It runs the tests beside it once the window is up."""

import contextlib
import os
import sys

from qgis.PyQt.QtCore import QTimer


def run():
    folder, suite = os.environ["WHYMAP_SUITE_FOLDER"], os.environ["WHYMAP_SUITE"]
    sys.path.insert(0, f"{folder}/tools")
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = ["-c", os.devnull, "--confcutdir", suite, "--rootdir", suite, "--capture=sys"]
    options += [
        "-p",
        "no:cacheprovider",
        "-p",
        "no:faulthandler",
        "-v",
        "--no-header",
        "--durations=5",
    ]
    options += ["-k", os.environ.get("WHYMAP_ONLY", "")]
    code = 1
    with open(f"{folder}/log.txt", "w", buffering=1) as log, contextlib.redirect_stdout(log):
        try:
            import pytest

            code = pytest.main([suite, *options, "--tb=short", "--basetemp", f"{folder}/temporary"])
        finally:
            os._exit(int(code))


QTimer.singleShot(0, run)
