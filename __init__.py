"""Whymap maps why a neural network sees a flood or an animal in a raster.

This folder is both the QGIS plugin and the Python package, so it imports nothing up front.
"""

from __future__ import annotations

from typing import Any

__version__ = "0.3.0"


def classFactory(iface: Any) -> Any:
    from .plugin.main import WhymapPlugin

    return WhymapPlugin(iface)


def __getattr__(name: str) -> Any:
    """`whymap.occlusion`, `whymap.WhymapError` and the rest of the Python API."""
    from importlib import import_module

    if name in ("run", "Result", "WhymapError"):
        return getattr(import_module(".api", __name__), name)
    if name in import_module(".catalog.algorithms", __name__).ALGORITHMS:
        return import_module(".api", __name__).function_for(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
