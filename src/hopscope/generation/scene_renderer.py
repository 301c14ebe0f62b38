"""Draw seeded scenes of labeled shapes, and write their complete scene graphs.

Shapes are centered in the cells of a grid and have one of two sizes, so no position or size is a near tie. Every
property is sampled independently of the layout, so no relation predicts an answer.
"""

import io
import json
import math
import random
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TypedDict

from PIL import Image, ImageDraw, ImageFont

from hopscope.data.files import write_atomically
from hopscope.data.output_files import validate_output_path, write_output
from hopscope.data.scene_graphs import Relation, SceneGraph, SceneObject
from hopscope.errors import InputError

# The graphs of this many scenes take about 500 MB, a quarter of the largest file that can be read.
MAX_SCENE_COUNT = 100_000

_Cell = tuple[int, int]  # column, row
_CellPair = tuple[_Cell, _Cell]

_COLUMN_COUNT = 4
_ROW_COUNT = 3
_CELL_SIZE = 160
_CELLS = [(column, row) for row in range(_ROW_COUNT) for column in range(_COLUMN_COUNT)]
_FRAME_COUNT = 4
_FRAME_MARGIN = 7
_LINE_WIDTH = 5
_FONT_SIZE = 24

_COLORS = {
    "red": "#e02020",
    "green": "#1fa83a",
    "blue": "#2060f0",
    "yellow": "#f5dc00",
    "purple": "#9030d0",
    "orange": "#ff8c00",
}
_RADII = {"small": 29, "large": 56}
# Without "A", which metrics remove as an article, and without letters that resemble a digit or a shape.
_LABELS = "BCDEFGHKMNPRSTWX"
_POSITION_RELATIONS = {
    (1, 0): "directly to the left of",
    (-1, 0): "directly to the right of",
    (0, 1): "directly above",
    (0, -1): "directly below",
}
_STRAIGHT_OFFSETS = [(1, 0), (0, 1)]
_DIAGONAL_OFFSETS = [(1, 1), (-1, 1)]


def _build_polygon(radii: list[float], start_degrees: float = 0) -> list[tuple[float, float]]:
    """Return evenly spaced vertices at the given distances from the origin, clockwise from the top."""
    angles = (math.radians(start_degrees + 360 * index / len(radii)) for index in range(len(radii)))
    return [(radius * math.sin(angle), -radius * math.cos(angle)) for radius, angle in zip(radii, angles, strict=True)]


# In units of a size's radius, scaled so that shapes of one size look equally large.
_POLYGONS = {
    "circle": _build_polygon([0.9] * 48),
    "square": _build_polygon([1.13] * 4, start_degrees=45),
    "triangle": _build_polygon([1.15] * 3),
    "star": _build_polygon([1.15, 0.58] * 5),
    "diamond": _build_polygon([1.15, 0.85] * 2),
}


class RenderSummary(TypedDict):
    """The number of scenes that `render_scenes` wrote, and the paths to pass to `generate`."""

    n: int
    scene_graphs: str
    images: str


def render_scenes(*, count: int, out: str | Path, seed: int = 0) -> RenderSummary:
    """Draw scenes of labeled shapes, lines and frames, and write their complete scene graphs.

    Args:
        count: The number of scenes. A scene depends only on `seed` and its index, so a larger count extends a set.
        out: The directory in which to write `images/` and `scene_graphs.json`.
        seed: The random seed. It is part of each image's name.

    Returns:
        The count and the two paths.

    Raises:
        InputError: If `count` is out of range, or `scene_graphs.json` exists and hopscope did not write it.
    """
    if not 1 <= count <= MAX_SCENE_COUNT:
        raise InputError(f"`count` must be from 1 to {MAX_SCENE_COUNT:,}, got {count}")
    graph_file = validate_output_path(Path(out) / "scene_graphs.json")
    image_directory = Path(out) / "images"
    lines = []
    for index in range(count):
        image_name = f"scene_{seed}_{index:05d}.png"
        graph = build_scene(random.Random(image_name))
        with io.BytesIO() as stream:
            draw_scene(graph).save(stream, "PNG", compress_level=3)
            write_atomically(image_directory / image_name, stream.getvalue())
        lines.append(f"{json.dumps(image_name)}: {graph.model_dump_json()}")
    write_output(graph_file, "{\n" + ",\n".join(lines) + "\n}\n")
    return {"n": count, "scene_graphs": str(graph_file), "images": str(image_directory)}


def build_scene(rng: random.Random) -> SceneGraph:
    """Sample the complete graph of one scene. A shape's id is its label."""
    labels = rng.sample(_LABELS, len(_CELLS))
    id_by_cell = dict(zip(_CELLS, labels, strict=True))
    objects: dict[str, SceneObject] = {}
    # Sizes are relative, so a scene shows both.
    while {shape.properties["size"] for shape in objects.values()} != set(_RADII):
        objects = {label: _build_shape(cell, label, rng) for cell, label in id_by_cell.items()}

    def add_relation(subject_id: str, name: str, object_id: str) -> None:
        objects[subject_id].relations.append(Relation(name, object_id))

    for offset, name in _POSITION_RELATIONS.items():
        for first, second in _list_cell_pairs([offset]):
            add_relation(id_by_cell[first], name, id_by_cell[second])
    for first, second in _sample_disjoint_pairs(_STRAIGHT_OFFSETS + _DIAGONAL_OFFSETS, rng):
        add_relation(id_by_cell[first], "connected to", id_by_cell[second])
        add_relation(id_by_cell[second], "connected to", id_by_cell[first])
    for index, cells in enumerate(_sample_disjoint_pairs(_STRAIGHT_OFFSETS, rng)[:_FRAME_COUNT], start=1):
        frame_id = f"frame{index}"
        objects[frame_id] = _build_frame(cells, rng)
        for cell in cells:
            add_relation(id_by_cell[cell], "inside", frame_id)
            add_relation(frame_id, "around", id_by_cell[cell])
    return SceneGraph(width=_COLUMN_COUNT * _CELL_SIZE, height=_ROW_COUNT * _CELL_SIZE, objects=objects, complete=True)


def draw_scene(graph: SceneGraph) -> Image.Image:
    """Draw a graph from `build_scene`: first its frames, then its lines, and its shapes over their ends."""
    image = Image.new("P", (graph.width, graph.height), "white")  # encodes several times faster than RGB
    canvas = ImageDraw.Draw(image)
    shapes = [scene_object for scene_object in graph.objects.values() if scene_object.category == "shape"]
    for frame in graph.objects.values():
        if frame.category == "frame":
            corners = (frame.x, frame.y, frame.x + frame.w, frame.y + frame.h)
            canvas.rounded_rectangle(corners, radius=12, outline=_COLORS[frame.properties["color"]], width=_LINE_WIDTH)
    for shape in shapes:
        for relation in shape.relations:
            if relation.name == "connected to":
                canvas.line([_get_center(shape), _get_center(graph.objects[relation.object])], "black", _LINE_WIDTH)
    for shape in shapes:
        color = shape.properties["color"]
        center = _get_center(shape)
        canvas.polygon(_place_polygon(shape.name, shape.properties["size"], center), _COLORS[color], outline="black")
        text_color = "black" if color in ("yellow", "orange") else "white"
        corner = (round(center[0]) - _FONT_SIZE, round(center[1]) - _FONT_SIZE)
        canvas.bitmap(corner, _draw_label_mask(shape.properties["label"]), text_color)
    return image


@cache
def _draw_label_mask(label: str) -> Image.Image:
    """Draw a bold letter as a 1-bit mask. Antialiased text would blend the indices of a palette image."""
    mask = Image.new("L", (2 * _FONT_SIZE, 2 * _FONT_SIZE))
    font = ImageFont.load_default(_FONT_SIZE)
    ImageDraw.Draw(mask).text((_FONT_SIZE, _FONT_SIZE), label, "white", font, anchor="mm", stroke_width=0.6)
    return mask.convert("1", dither=Image.Dither.NONE)


def _build_shape(cell: _Cell, label: str, rng: random.Random) -> SceneObject:
    name = rng.choice(list(_POLYGONS))
    color = rng.choice(list(_COLORS))
    size = rng.choice(list(_RADII))
    center = ((cell[0] + 0.5) * _CELL_SIZE, (cell[1] + 0.5) * _CELL_SIZE)
    columns, rows = zip(*_place_polygon(name, size, center), strict=True)
    left, top, right, bottom = (round(edge) for edge in (min(columns), min(rows), max(columns), max(rows)))
    properties = {"shape": name, "color": color, "size": size, "label": label}
    return SceneObject(
        name, left, top, right - left, bottom - top, attributes=[size, color], properties=properties, category="shape"
    )


def _build_frame(cells: _CellPair, rng: random.Random) -> SceneObject:
    (first_column, first_row), (last_column, last_row) = cells
    color = rng.choice(list(_COLORS))
    return SceneObject(
        "frame",
        x=first_column * _CELL_SIZE + _FRAME_MARGIN,
        y=first_row * _CELL_SIZE + _FRAME_MARGIN,
        w=(last_column - first_column + 1) * _CELL_SIZE - 2 * _FRAME_MARGIN,
        h=(last_row - first_row + 1) * _CELL_SIZE - 2 * _FRAME_MARGIN,
        attributes=[color],
        properties={"color": color},
        category="frame",
    )


def _list_cell_pairs(offsets: Iterable[tuple[int, int]]) -> list[_CellPair]:
    pairs = (((column, row), (column + right, row + down)) for right, down in offsets for column, row in _CELLS)
    return [pair for pair in pairs if pair[1] in _CELLS]


def _sample_disjoint_pairs(offsets: Iterable[tuple[int, int]], rng: random.Random) -> list[_CellPair]:
    """Return a random maximal set of neighboring cell pairs, no two of which share a cell or cross."""
    candidates = _list_cell_pairs(offsets)
    rng.shuffle(candidates)
    pairs = []
    occupied_points: set[tuple[float, float]] = set()
    for first, second in candidates:
        midpoint = ((first[0] + second[0]) / 2, (first[1] + second[1]) / 2)
        if occupied_points.isdisjoint((first, second, midpoint)):
            occupied_points.update((first, second, midpoint))
            pairs.append((first, second))
    return pairs


def _place_polygon(name: str, size: str, center: tuple[float, float]) -> list[tuple[float, float]]:
    return [(center[0] + x * _RADII[size], center[1] + y * _RADII[size]) for x, y in _POLYGONS[name]]


def _get_center(shape: SceneObject) -> tuple[float, float]:
    """Return the center of the shape's cell. That of a triangle's box is higher."""
    return (shape.x // _CELL_SIZE + 0.5) * _CELL_SIZE, (shape.y // _CELL_SIZE + 0.5) * _CELL_SIZE
