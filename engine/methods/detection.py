"""Detections over a mosaic, each object counted once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from ...models.decoders import box_iou, shared_area
from ...window import Window
from ..feedback import Feedback
from .scene import Block
from .tasks import Arrays, Tasks
from .tiling import Tile, TiledModel

DEFAULT_IOU = 0.7  # as in Ultralytics
SAME_OBJECT_IOU, SAME_OBJECT_SHARE = 0.45, 0.6
TASK_TILES, TASK_PIXELS = 8, 1 << 22  # run together, to keep all cores or a GPU busy
MANY_TILES = 12
EDGE = 4  # a box that ends this near to a tile's inner edge is taken to be cut by it


@dataclass
class Detections:
    boxes: np.ndarray  # (x0, y0, x1, y1) in the scene's pixels
    confidence: np.ndarray
    classes: np.ndarray
    tiles: np.ndarray  # the index of the tile whose output holds the detection

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, chosen: np.ndarray) -> Detections:
        return Detections(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def windows(self) -> list[Window]:
        low, high = np.floor(self.boxes[:, 1::-1]), np.ceil(self.boxes[:, :1:-1])
        return [Window(*box) for box in np.hstack([low, high]).astype(int).tolist()]

    def lengths(self) -> np.ndarray:
        return np.asarray((self.boxes[:, 2:] - self.boxes[:, :2]).max(1))

    def mask(self, window: Window) -> np.ndarray:
        """The pixels of a window that lie in a box."""
        mask = np.zeros(window.shape, bool)
        for box in self[touching(self.boxes, window)].windows():
            mask[box.clip(window).index_in(window)] = True
        return mask


def corners(window: Window) -> np.ndarray:
    return np.array([window.left, window.top, window.right, window.bottom])


def touching(boxes: np.ndarray, window: Window) -> np.ndarray:
    bounds = corners(window)
    return np.asarray(((boxes[:, :2] < bounds[2:]) & (boxes[:, 2:] > bounds[:2])).all(1))


def detect_in_blocks(
    network: TiledModel,
    blocks: list[Block],
    threshold: float,
    part: Window | None = None,
    many: bool = False,
) -> list[np.ndarray]:
    """For each block, rows of (x0, y0, x1, y1, confidence, class) in its pixels.

    `many` says that there are enough other tiles to repay cutting the model for lazy boxes.
    """
    model, part = network.model, part or Window.of(blocks[0].valid.shape)
    shown = np.zeros_like(blocks[0].valid)
    shown[part.slices] = True
    inputs = [network.network_input(Block(pixels, valid & shown)) for pixels, valid in blocks]
    if many:
        outputs = model.run_confident(np.stack(inputs), threshold)
    else:
        outputs = list(model.run(np.stack(inputs))) if inputs[1:] else [model.run_tile(inputs[0])]
    return [_decoded(network, *pair, threshold, part) for pair in zip(blocks, outputs, strict=True)]


def _decoded(
    network: TiledModel, block: Block, output: np.ndarray, threshold: float, part: Window
) -> np.ndarray:
    model = network.model
    rows = model.decoder.decode(output, threshold, model.card.iou or DEFAULT_IOU)
    if len(rows) < len(model.decoder.rows(output)) or model.decoder.layout != "end-to-end":
        return rows
    # Every row is taken, so some objects had none: look at the quarters one at a time.
    half = -(-max(part.shape) // 2)
    margin = int(np.percentile(rows[:, 2:4] - rows[:, :2], 90)) + EDGE
    if 2 * margin >= half:
        return rows
    quarters = [Tile(core.grow(margin).clip(part), core) for core in part.blocks(half)]
    found = [detect_in_blocks(network, [block], threshold, tile.window)[0] for tile in quarters]
    merged = merge(dict(enumerate(found)), quarters, part)
    return np.column_stack([merged.boxes, merged.confidence, merged.classes])


def _detect_tiles(
    network: TiledModel,
    threshold: float,
    many: bool,
    tiles: list[Tile],
    advance: Callable[[float], None],
) -> Arrays:
    blocks = {place: network.scene.read(tile.window) for place, tile in enumerate(tiles)}
    blocks = {place: block for place, block in blocks.items() if block.valid.any()}
    found = detect_in_blocks(network, list(blocks.values()), threshold, many=many) if blocks else []
    result = {str(place): np.zeros((0, 6)) for place in range(len(tiles))}
    for (place, block), raw in zip(blocks.items(), found, strict=True):
        window, rows = tiles[place].window, raw.astype(np.float64)
        size = corners(window.clip(network.scene.window).relative_to(window))[2:]
        rows[:, :4] = rows[:, :4].clip(0, np.tile(size, 2))
        centres = ((rows[:, :2] + rows[:, 2:4]) / 2).astype(int).clip(0, size - 1)
        rows = rows[block.valid[centres[:, 1], centres[:, 0]] & (rows[:, 2:4] > rows[:, :2]).all(1)]
        rows[:, :4] += np.tile(corners(window)[:2], 2)
        result[str(place)] = rows
    advance(1)
    return result


def detect(
    network: TiledModel,
    threshold: float,
    tasks: Tasks,
    feedback: Feedback,
    wanted: Callable[[Window], bool] = lambda window: True,
) -> Detections:
    """Only tiles whose window is `wanted` are looked at."""
    tiles = network.tiles()
    chosen = {tile: index for index, tile in enumerate(tiles) if wanted(tile.window)}
    listed = list(chosen)
    size = min(max(TASK_PIXELS // tiles[0].window.area, 1), TASK_TILES)
    groups = [listed[start : start + size] for start in range(0, len(chosen), size)]
    task = partial(_detect_tiles, network, threshold, len(listed) >= MANY_TILES)
    results = tasks.map(task, groups, "Detecting", feedback)
    found = {
        chosen[tile]: result[str(place)]
        for group, result in results
        for place, tile in enumerate(group)
    }
    return merge(found, tiles, network.scene.window)


def merge(found: dict[int, np.ndarray], tiles: list[Tile], scene: Window) -> Detections:
    """Of the boxes that several tiles give for one object, keep that of the tile that saw it best.

    Boxes of the same tile never suppress each other here, so neighbours that touch stay apart.
    """
    import shapely  # only here, so that explanations run on a host without it

    rows = np.concatenate([np.zeros((0, 6)), *found.values()])
    owner = np.repeat(list(found), [len(part) for part in found.values()]).astype(int)
    low, high, classes = rows[:, :2], rows[:, 2:4], rows[:, 5].astype(int)
    windows, cores = (np.array([corners(tile[i]) for tile in tiles])[owner] for i in (0, 1))
    centres, bounds = (low + high) / 2, corners(scene)
    outside_core = np.maximum(cores[:, :2] - centres, centres - cores[:, 2:]).max(1)
    cut_low = (low < windows[:, :2] + EDGE) & (windows[:, :2] > bounds[:2])
    cut = (cut_low | ((high > windows[:, 2:] - EDGE) & (windows[:, 2:] < bounds[2:]))).any(1)
    # A stump far out in the overlap is something that the neighbouring tile saw whole.
    alive = ~cut | (outside_core < EDGE)
    shapes = shapely.box(*rows[:, :4].T)
    tree, matched = shapely.STRtree(shapes), np.zeros(len(rows), bool)
    for best in np.lexsort([-rows[:, 4], outside_core > 0, cut]):
        if not alive[best]:
            continue
        matched[best] = True
        near = tree.query(shapes[best])
        near = near[alive[near] & ~matched[near] & (owner[near] != owner[best])]
        near = near[classes[near] == classes[best]]
        pair = low[near], high[near], low[best], high[best]
        iou, share = box_iou(*pair), shared_area(*pair) / (high[near] - low[near]).prod(1)
        same = (iou > SAME_OBJECT_IOU) | (cut[near] & (share > SAME_OBJECT_SHARE))
        twins = near[same][np.argsort(-iou[same])]
        alive[twins[np.unique(owner[twins], return_index=True)[1]]] = False  # one for each tile
    return Detections(rows[:, :4], rows[:, 4], classes, owner)[np.flatnonzero(alive)]
