"""The QGIS desktop, and the launcher and set-up of the engine. Standard library and qgis only."""
