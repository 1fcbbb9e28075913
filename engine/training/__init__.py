"""Fitting a U-Net to labelled rasters."""
