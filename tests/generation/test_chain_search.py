"""Tests for the chains that `generate` selects, and for their steps. Templates word them, so no model is needed."""

from pathlib import Path

import pytest
from support import build_scene_graph

import hopscope
from hopscope.data.scene_graphs import SceneGraph
from hopscope.generation.planning import QuestionPlanner
from hopscope.generation.question_validation import validate_wording
from hopscope.heuristics.guides.chain_question import build_template_question

PETS = (["boy", "dog", "cat", "bone", "fish"], [(0, "feeding", 1), (1, "eating", 3), (2, "eating", 4)])


def build_graph(names, relations, colors=None):
    record = build_scene_graph(names, relations)
    for node, color in (colors or {}).items():
        record["objects"][str(node)]["attributes"] = [color]
    return SceneGraph(**record)


def plan_by_question(graph, hop_count, per_image=10, shortcut_free=False):
    specs = QuestionPlanner([hop_count], per_image, shortcut_free, seed=0).plan_questions("image", graph)
    return {build_template_question(spec.chain, spec.query): spec for spec in specs}


def test_chain_that_needs_every_hop_is_preferred():
    ((question, spec),) = plan_by_question(build_graph(*PETS), 2, per_image=1).items()
    assert question == "What is being eaten by the animal that the boy is feeding?"
    assert spec.record_fields["answersWithoutLastHop"] == ["fish"]
    assert spec.record_fields["shortcutFree"] is True


def test_chain_with_a_redundant_hop_is_marked_and_can_be_excluded():
    graph = build_graph(["boy", "dog", "bone"], [(0, "feeding", 1), (1, "eating", 2)])
    assert {spec.record_fields["shortcutFree"] for spec in plan_by_question(graph, 2).values()} == {False}
    assert plan_by_question(graph, 2, shortcut_free=True) == {}


def test_steps_and_ladder_name_the_resolved_object():
    (spec,) = plan_by_question(build_graph(*PETS), 2, per_image=1).values()
    assert spec.record_fields["steps"] == [
        {
            "question": "What kind of animal is the boy feeding?",
            "answer": "dog",
            "relation": "feeding",
            "type": "visual",
            "box": [0, 0, 0.175, 0.5],
            "remaining_question": "What is the dog eating?",
        },
        {
            "question": "What is the dog eating?",
            "answer": "bone",
            "relation": "eating",
            "type": "visual",
            "box": [0.1, 0, 0.375, 0.5],
        },
    ]
    assert spec.record_fields["ladder"] == [{"question": "What is the dog eating?", "answer": "bone"}]


def test_step_uses_the_position_of_an_object_that_no_attribute_identifies():
    relations = [(0, "holding", 2), (0, "wearing", 3), (1, "wearing", 4)]
    graph = build_graph(["man", "man", "kite", "shirt", "shirt"], relations, {3: "red", 4: "blue"})
    spec = plan_by_question(graph, 2)["What color is the shirt worn by the person who is holding the kite?"]
    assert spec.record_fields["ladder"] == [
        {"question": "What color is the shirt that the leftmost man is wearing?", "answer": "red"}
    ]


def test_left_and_right_are_used_only_if_the_graph_has_no_other_link():
    horizontal_link = (0, "to the left of", 1)
    both = build_graph(["dog", "man", "kite"], [horizontal_link, (1, "holding", 2)])
    assert list(plan_by_question(both, 1, per_image=1)) == ["What is the man holding?"]
    assert list(plan_by_question(build_graph(["dog", "man"], [horizontal_link]), 1)) == [
        "What kind of animal is to the left of the man?"
    ]


@pytest.mark.parametrize(
    ("names", "relations", "excluded_answer"),
    [
        (["person", "kite"], [(0, "holding", 1)], "person"),
        (["man", "shirt"], [(0, "wearing", 1)], "shirt"),
        (["man", "kite", "bag"], [(0, "holding", 1), (0, "holding", 2)], "kite"),
        (["man", "man", "kite"], [(0, "holding", 2)], "kite"),
        (["dog", "cat", "man"], [(0, "to the left of", 2)], "dog"),
        (["man", "dog"], [(1, "to the left of", 0)], "dog"),
    ],
    ids=["implied by who", "one of several garments", "two answers", "two anchors", "unstated link", "wrong side"],
)
def test_ambiguous_or_implied_answer_is_excluded(names, relations, excluded_answer):
    assert excluded_answer not in [spec.answer for spec in plan_by_question(build_graph(names, relations), 1).values()]


def test_link_that_ends_in_the_next_relation_is_not_taken_for_a_reversed_one():
    graph = build_graph(["lid", "pot", "dog"], [(2, "to the right of", 0), (0, "of", 1)])
    graph.objects["0"].h = 20
    question = "What kind of animal is to the right of the lid of the pot?"
    assert validate_wording(question, plan_by_question(graph, 2)[question]) is None


def test_overlapping_object_is_no_second_answer_if_it_is_larger_or_rests_elsewhere():
    graph = hopscope.read_scene_graphs(Path(__file__).parents[2] / "examples/data/scene_graphs.json")["coffee.png"]
    assert list(plan_by_question(graph, 3)) == ["What is in the cup that is on the saucer that the spoon is lying on?"]


def test_preposition_is_not_stranded_after_another_one():
    graph = build_graph(["knife", "table", "girl"], [(0, "on", 1), (0, "to the left of", 2)])
    question = "Look at the knife that is to the left of the girl. What kind of furniture is it on?"
    assert validate_wording(question, plan_by_question(graph, 2)[question]) is None


def test_patterned_object_gets_no_color_question():
    graph = build_graph(["man", "shirt"], [(0, "wearing", 1)], {1: "red"})
    graph.objects["1"].attributes.append("striped")
    assert [spec.answer for spec in plan_by_question(graph, 1).values()] == ["man"]


def test_name_that_is_no_category_is_asked_for_on_a_complete_graph():
    record = build_scene_graph(["key", "box", "coin", "bag"], [(0, "inside", 1), (2, "inside", 3)])
    specs = plan_by_question(SceneGraph(**record, complete=True), 1)
    assert {question: spec.answer for question, spec in specs.items()} == {
        "What kind of thing is the object that is inside the box?": "key",
        "What kind of thing is the object that is inside the bag?": "coin",
    }


@pytest.mark.slow
@pytest.mark.parametrize(("hop_count", "min_graph_share"), [(2, 0.75), (3, 0.6)])
def test_most_real_graphs_give_a_valid_open_question(hop_count, min_graph_share, real_data):
    graphs_by_id = hopscope.read_scene_graphs(real_data / "gqa/val_sceneGraphs.json")
    graphs = [graphs_by_id[image_id] for image_id in sorted(graphs_by_id)[1::2]]
    results = [plan_by_question(graph, hop_count, per_image=1) for graph in graphs if graph.objects]
    specs = {question: spec for result in results for question, spec in result.items()}
    assert sum(map(bool, results)) >= min_graph_share * len(results)
    assert [(question, spec.answer) for question, spec in specs.items() if validate_wording(question, spec)] == []
