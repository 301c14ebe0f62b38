"""Check generated questions about complete graphs with `reference_solver`, which shares no code with the generator."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest
from reference_solver import find_shortcuts, parse_question, solve_question, trace_referents
from support import write_json

import hopscope
from hopscope.generation.scene_renderer import build_scene

QUESTION_COUNT = 1000
QUESTIONS_PER_SCENE = 4
CLEVR_FILE = Path(__file__).parents[1] / "data/clevr_scenes.json"


def generate_records(graph_file, directory, **options):
    """Return each generated record with the JSON of its graph."""
    hopscope.generate(graph_file, out=directory / "questions.json", **options)
    graphs = {name: graph.model_dump() for name, graph in hopscope.read_scene_graphs(graph_file).items()}
    records = json.loads((directory / "questions.json").read_text()).values()
    return [(record, graphs[record["imageFile"]]) for record in records]


def sample_scene(seed):
    return build_scene(random.Random(seed)).model_dump()


@pytest.fixture(scope="module")
def rendered_questions(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rendered")
    graphs = {f"{seed}.png": sample_scene(seed) for seed in range(QUESTION_COUNT // QUESTIONS_PER_SCENE)}
    graph_file = write_json(directory / "graphs.json", graphs)
    return generate_records(graph_file, directory, hops=range(1, 7), per_image=QUESTIONS_PER_SCENE)


@pytest.fixture(scope="module")
def clevr_questions(tmp_path_factory):
    return generate_records(CLEVR_FILE, tmp_path_factory.mktemp("clevr"), hops=range(1, 3), per_image=4)


@pytest.fixture(params=[pytest.param("rendered_questions", marks=pytest.mark.slow), "clevr_questions"])
def questions(request):
    return request.getfixturevalue(request.param)


def trace_question(graph, text):
    _, phrases, relations = parse_question(text)
    return trace_referents(graph, phrases, relations)


@pytest.mark.slow
def test_rendered_set_has_every_hop_count_equally_often(rendered_questions):
    counts = Counter(len(parse_question(record["question"]).relations) for record, _ in rendered_questions)
    assert counts.total() == QUESTION_COUNT
    assert counts == pytest.approx(dict.fromkeys(range(1, 7), QUESTION_COUNT / 6), abs=5)


def test_clevr_scene_gives_questions(clevr_questions):
    assert {len(record["steps"]) for record, _ in clevr_questions} == {1, 2}


def test_each_question_has_exactly_its_answer(questions):
    for record, graph in questions:
        assert solve_question(graph, record["question"]) == {record["answer"]}, record["question"]


def test_each_hop_identifies_one_new_object(questions):
    for record, graph in questions:
        referents = trace_question(graph, record["question"])
        assert [len(object_ids) for object_ids in referents] == [1] * len(referents), record["question"]
        assert len(set().union(*referents)) == len(referents), record["question"]


def test_each_hop_is_needed(questions):
    for record, graph in questions:
        assert find_shortcuts(graph, record["question"]) == [], record["question"]


def test_each_step_is_one_hop_of_its_question(questions):
    for record, graph in questions:
        referents = trace_question(graph, record["question"])
        step_referents = [trace_question(graph, step["question"]) for step in record["steps"]]
        assert step_referents == [referents[hop : hop + 2] for hop in range(len(referents) - 1)], record["question"]


def test_each_step_and_shorter_question_has_exactly_its_answer(questions):
    for record, graph in questions:
        for entry in record["steps"] + record["ladder"]:
            assert solve_question(graph, entry["question"]) == {entry["answer"]}, entry["question"]


def test_each_remaining_question_has_the_records_answer(questions):
    for record, graph in questions:
        for step in record["steps"][:-1]:
            assert solve_question(graph, step["remaining_question"]) == {record["answer"]}, step["remaining_question"]


def test_each_step_box_holds_both_of_its_objects(questions):
    for record, graph in questions:
        for step in record["steps"]:
            left, top, right, bottom = step["box"]
            for object_id in set().union(*trace_question(graph, step["question"])):
                entry = graph["objects"][object_id]
                assert left < (entry["x"] + entry["w"] / 2) / graph["width"] < right, step["question"]
                assert top < (entry["y"] + entry["h"] / 2) / graph["height"] < bottom, step["question"]


def test_solver_detects_positions_that_cancel():
    graph = sample_scene(0)
    second_row_label = list(graph["objects"])[4]
    text = (
        "What is the label of the shape that is directly below the shape that is directly to the right of "
        f"the shape that is directly above the shape labeled {second_row_label}?"
    )
    assert find_shortcuts(graph, text) == ["only the hops at (1,)"]


def test_solver_detects_a_head_that_needs_no_hop():
    graph = sample_scene(0)
    first, second, *_ = graph["objects"]
    text = f"What size is the shape labeled {first} that is directly to the left of the shape labeled {second}?"
    assert find_shortcuts(graph, text) == ["truncated to 0 hops"]
