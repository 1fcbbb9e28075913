"""Small 8-bit pictures of a scene, for reports."""

from __future__ import annotations

import numpy as np
from matplotlib.colors import to_rgb

from ..window import Window
from .io import styles
from .methods.scene import Scene


def quicklook(scene: Scene, window: Window) -> np.ndarray:
    """[h, w, 3]: colours as they are, anything else as its first band stretched to grey."""
    pixels, valid = scene.read(window)
    if (scene.bands, scene.divisor) != (3, 255):
        low, high = np.percentile(pixels[0][valid], [2, 98]) if valid.any() else (0, 1)
        pixels = np.repeat((pixels[:1] - low) * 255 / max(high - low, 1e-9), 3, 0)
    return np.where(valid, pixels, 255).clip(0, 255).astype(np.uint8).transpose(1, 2, 0)


def tinted(picture: np.ndarray, colour: str | np.ndarray, opacity: np.ndarray) -> np.ndarray:
    paint = 255 * (np.array(to_rgb(colour)) if isinstance(colour, str) else colour)
    return np.asarray(picture + (paint - picture) * opacity[..., None]).astype(np.uint8)


def with_relevance(picture: np.ndarray, relevance: np.ndarray) -> np.ndarray:
    """Drawn as the relevance layer's style draws it."""
    stops = styles.diverging_stops(styles.colour_limit(relevance))
    channels = np.array([(*to_rgb(colour), alpha / 255) for _, colour, alpha, _ in stops]).T
    rgba = np.dstack(
        [np.interp(np.nan_to_num(relevance), [s[0] for s in stops], c) for c in channels]
    )
    return tinted(picture, rgba[..., :3], rgba[..., 3])
