"""Test the reader of CLEVR's scene files."""

import json
from pathlib import Path

import pytest
from PIL import Image

from hopscope.data.scene_graphs import Relation, SceneGraphFile, read_scene_graphs
from hopscope.errors import InputError

CLEVR_FILE = Path(__file__).with_name("clevr_scenes.json")
IMAGE_NAME = "CLEVR_val_000000.png"


@pytest.fixture
def scene():
    return json.loads(CLEVR_FILE.read_text())["scenes"][0]


def write_scenes(directory, *scenes):
    file = directory / "scenes.json"
    file.write_text(json.dumps({"scenes": scenes, "info": {}}))
    return file


def test_scene_is_a_complete_graph_with_properties():
    graph = read_scene_graphs(CLEVR_FILE)[IMAGE_NAME]
    assert graph.complete
    assert graph.objects["0"].properties == {"shape": "sphere", "color": "red", "size": "large", "material": "metal"}


def test_a_relationship_lists_the_subjects_for_each_object():
    leftmost_object = read_scene_graphs(CLEVR_FILE)[IMAGE_NAME].objects["0"]
    assert leftmost_object.relations == [
        *(Relation("to the left of", target) for target in "123"),
        Relation("in front of", "2"),
        *(Relation("behind", target) for target in "13"),
    ]


def test_box_is_the_projection_of_the_object():
    sphere = read_scene_graphs(CLEVR_FILE)[IMAGE_NAME].objects["0"]
    assert (sphere.x, sphere.y, sphere.w, sphere.h) == pytest.approx((65, 95, 70, 70))


def test_lazy_reader_returns_the_same_graphs():
    graphs = SceneGraphFile(CLEVR_FILE)
    assert dict(graphs) == read_scene_graphs(CLEVR_FILE)
    assert graphs.names == {"sphere", "cube", "cylinder"}


def test_size_is_read_from_the_image(tmp_path):
    Image.new("RGB", (320, 240)).save(tmp_path / IMAGE_NAME)
    graph = SceneGraphFile(CLEVR_FILE, tmp_path)[IMAGE_NAME]
    assert (graph.width, graph.height) == (320, 240)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"relationships": {"left": [[], [4], [], []]}}, "000000.png: .*relationships.left has index 4 for 4 objects"),
        ({"relationships": {"left": [[]]}}, "000000.png: .*relationships.left has 1 lists for 4 objects"),
        ({"objects": [{"shape": "cube"}]}, "000000.png: .*color"),
        ({"image_filename": None}, "scene 1: .*image_filename"),
    ],
)
def test_invalid_scene_is_reported_with_its_location(tmp_path, scene, change, message):
    with pytest.raises(InputError, match=message):
        read_scene_graphs(write_scenes(tmp_path, scene | change))


def test_invalid_scene_fails_alone(tmp_path, scene):
    graphs = SceneGraphFile(write_scenes(tmp_path, scene | {"image_filename": "broken.png", "objects": 1}, scene))
    assert len(graphs[IMAGE_NAME].objects) == 4


def test_question_file_is_rejected(tmp_path):
    file = tmp_path / "CLEVR_val_questions.json"
    file.write_text('{"info": {}, "questions": []}')
    with pytest.raises(InputError, match="questions"):
        read_scene_graphs(file)
