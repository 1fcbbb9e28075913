"""The command. The plugin runs this file by its path, so the engine is the plugin's own copy."""

import importlib
import importlib.util
import os
import sys

if __name__ == "__main__":
    if not __package__:
        folder = os.path.dirname(os.path.realpath(__file__))
        sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != folder]
        spec = importlib.util.spec_from_file_location("whymap", os.path.join(folder, "__init__.py"))
        if spec is None or spec.loader is None:
            sys.exit(f"{folder} is incomplete: install Whymap again.")
        sys.modules["whymap"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["whymap"])
    sys.exit(importlib.import_module("whymap.cli").main())
