"""Rasters, methods, evaluation and jobs. This runs in its own process and never imports qgis."""
