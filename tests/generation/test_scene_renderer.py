"""Test that rendered scenes are reproducible, and that their graphs state exactly what their pixels show."""

import itertools
import json
import math
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

import hopscope
from hopscope.cli import app
from hopscope.generation.scene_renderer import MAX_SCENE_COUNT

CELL_SIZE = 160
BLACK = (0, 0, 0)
REFERENCE_COLORS = {
    "red": (255, 0, 0),
    "green": (0, 160, 0),
    "blue": (0, 64, 255),
    "yellow": (255, 230, 0),
    "purple": (140, 0, 200),
    "orange": (255, 140, 0),
    "white": (255, 255, 255),
    "black": BLACK,
}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    summary = hopscope.render_scenes(count=20, out=tmp_path_factory.mktemp("scenes"))
    graphs = hopscope.read_scene_graphs(summary["scene_graphs"])
    return [(graph, Image.open(Path(summary["images"], name)).convert("RGB")) for name, graph in graphs.items()]


def get_objects(graph, category):
    return {object_id: entry for object_id, entry in graph.objects.items() if entry.category == category}


def get_pairs(graph, name):
    edges = ((object_id, relation) for object_id, entry in graph.objects.items() for relation in entry.relations)
    return {(object_id, relation.object) for object_id, relation in edges if relation.name == name}


def get_cell_center(shape):
    return tuple(int(edge // CELL_SIZE * CELL_SIZE) + CELL_SIZE // 2 for edge in (shape.x, shape.y))


def classify_color(pixel):
    return min(REFERENCE_COLORS, key=lambda name: math.dist(pixel, REFERENCE_COLORS[name]))


def read_files(directory):
    return {file.name: file.read_bytes() for file in directory.glob("images/*")}


def test_graphs_are_complete(scenes):
    assert [graph.complete for graph, _ in scenes] == [True] * 20


def test_each_object_is_drawn_in_its_color(scenes):
    for graph, image in scenes:
        for entry in graph.objects.values():
            height = 5 if entry.category == "frame" else entry.h
            region = image.crop((entry.x, entry.y, entry.x + entry.w, entry.y + height))
            colors = (classify_color(pixel) for _, pixel in sorted(region.getcolors(), reverse=True))
            assert next(color for color in colors if color not in ("white", "black")) == entry.properties["color"]


def test_a_shapes_label_is_only_black_or_white(scenes):
    for graph, image in scenes:
        for shape in get_objects(graph, "shape").values():
            x, y = get_cell_center(shape)
            pixels = image.crop((x - 9, y - 9, x + 9, y + 9)).getcolors()
            colors = {classify_color(pixel) for _, pixel in pixels} - {shape.properties["color"]}
            assert colors in ({"black"}, {"white"})


def test_every_large_shape_is_much_larger_than_every_small_one(scenes):
    for graph, _ in scenes:
        areas = {"small": [], "large": []}
        for shape in get_objects(graph, "shape").values():
            areas[shape.properties["size"]].append(shape.w * shape.h)
        assert min(areas["large"]) > 2 * max(areas["small"])


@pytest.mark.parametrize(
    ("name", "offset"),
    [
        ("directly to the left of", (CELL_SIZE, 0)),
        ("directly to the right of", (-CELL_SIZE, 0)),
        ("directly above", (0, CELL_SIZE)),
        ("directly below", (0, -CELL_SIZE)),
    ],
)
def test_position_relations_are_all_pairs_of_adjacent_cells(scenes, name, offset):
    for graph, _ in scenes:
        centers = {object_id: get_cell_center(shape) for object_id, shape in get_objects(graph, "shape").items()}
        expected = {
            (first, second)
            for first, second in itertools.permutations(centers, 2)
            if (centers[second][0] - centers[first][0], centers[second][1] - centers[first][1]) == offset
        }
        assert get_pairs(graph, name) == expected


def test_connections_are_exactly_the_drawn_lines(scenes):
    for graph, image in scenes:
        centers = {object_id: get_cell_center(shape) for object_id, shape in get_objects(graph, "shape").items()}
        drawn = set()
        for (first, (x1, y1)), (second, (x2, y2)) in itertools.permutations(centers.items(), 2):
            points = [(round(x1 + (x2 - x1) * part), round(y1 + (y2 - y1) * part)) for part in (0.44, 0.5, 0.56)]
            is_adjacent = max(abs(x2 - x1), abs(y2 - y1)) == CELL_SIZE
            if is_adjacent and all(image.getpixel(point) == BLACK for point in points):
                drawn.add((first, second))
        assert get_pairs(graph, "connected to") == drawn


def test_containment_is_exactly_that_of_the_boxes(scenes):
    for graph, _ in scenes:
        expected = {
            (shape_id, frame_id)
            for shape_id, shape in get_objects(graph, "shape").items()
            for frame_id, frame in get_objects(graph, "frame").items()
            if frame.x < shape.x < shape.x + shape.w < frame.x + frame.w
            and frame.y < shape.y < shape.y + shape.h < frame.y + frame.h
        }
        assert get_pairs(graph, "inside") == expected
        assert get_pairs(graph, "around") == {(frame_id, shape_id) for shape_id, frame_id in expected}


def test_a_larger_count_extends_the_set(tmp_path):
    hopscope.render_scenes(count=2, out=tmp_path, seed=3)
    first_files = read_files(tmp_path)
    hopscope.render_scenes(count=3, out=tmp_path, seed=3)
    assert first_files.items() < read_files(tmp_path).items()


def test_seeds_share_no_scene(tmp_path):
    for seed in (0, 1):
        hopscope.render_scenes(count=3, out=tmp_path, seed=seed)
    assert len(set(read_files(tmp_path).values())) == 6


@pytest.mark.parametrize("count", [0, MAX_SCENE_COUNT + 1])
def test_count_out_of_range_is_rejected(tmp_path, count):
    with pytest.raises(hopscope.InputError, match=f"`count` must be from 1 to 100,000, got {count}"):
        hopscope.render_scenes(count=count, out=tmp_path)


def test_a_users_graph_file_is_not_overwritten(tmp_path):
    (tmp_path / "scene_graphs.json").write_text("{}")
    with pytest.raises(hopscope.InputError, match="was not written by hopscope"):
        hopscope.render_scenes(count=1, out=tmp_path)


def test_command_prints_the_paths(tmp_path):
    result = CliRunner().invoke(app, ["render-scenes", "--count", "2", "--out", str(tmp_path), "--json"])
    expected = {"n": 2, "scene_graphs": str(tmp_path / "scene_graphs.json"), "images": str(tmp_path / "images")}
    assert json.loads(result.stdout) == expected
