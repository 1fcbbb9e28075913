"""Prediction, explanation and evaluation, on arrays. Nothing here imports rasterio."""
