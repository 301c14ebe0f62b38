"""Tests of where a diagnosis takes its steps from: a file, a GQA program, a gold path or a model."""

import json
import pickle
from itertools import pairwise

import dspy
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted import build_scripted_config, use_scripted_model
from support import SMALL_LLM, build_gqa_record, build_scene_graph, write_json, write_jsonl

import hopscope
from hopscope.core.paths import Triplet
from hopscope.core.sample import Sample
from hopscope.data.image_file import ImageFile
from hopscope.eval.diagnosis.model_steps import convert_written_steps
from hopscope.eval.diagnosis.step_sources import StepFinder
from hopscope.heuristics.english.words import contains_phrase
from hopscope.heuristics.path_steps import write_path_checks, write_path_steps
from hopscope.heuristics.step_questions import write_steps
from hopscope.signatures.decomposition import WrittenStep
from hopscope.tasks.gqa_outlines import build_gqa_outlines
from hopscope.tasks.gqa_programs import GqaOperation, serialize_program

DOG_STEPS = ("select: sofa (0)", "relate: animal,on,s (1)", "relate: _,holding,o (2)", "query: name")
DOG_RECORD = build_gqa_record("What is the animal on the sofa holding?", "bone", steps=DOG_STEPS)
NOUNS = st.sampled_from(["man", "dog", "cups", "table", "water", "hot dog", "person", "{x}"])
RELATIONS = st.sampled_from(["on", "holding", "to the left of", "wearing", "of", "has", "invented", "same color", "x"])


def find_first_steps(file, config=None, image=None, **options):
    dataset = hopscope.read_questions(file)
    finder = StepFinder(dataset, config or hopscope.Config(), **options)
    return finder.find_steps(dataset.examples[0], image)


def find_gqa_steps(tmp_path, *records, **options):
    return find_first_steps(write_json(tmp_path / "gqa.json", dict(enumerate(records))), **options)


def list_pairs(steps):
    return [(step.question, step.answer) for step in steps]


def build_written_step(question, answer, step_type="visual"):
    fields = {"relation": "on", "type": step_type, "objects": ["bottle"], "remaining_question": None}
    return {"question": question, "answer": answer, **fields}


@pytest.mark.parametrize(
    ("steps", "answer", "expected"),
    [
        (
            ["select: jeans (0)", "relate: man,wearing,s (1)", "relate: _,covering,s (2)", "query: name"],
            "jacket",
            [("Who is wearing the jeans?", "man"), ("What is covering the man?", "jacket")],
        ),
        (
            ["select: lamp (0)", "filter color: not(red)", "relate: shelves,behind,s (1)", "query: material"],
            "wood",
            [
                ("What kind of furniture is behind the lamp that is not red?", "shelves"),
                ("What material are the shelves made of?", "wood"),
            ],
        ),
        (  # Many objects are left of a lamp, so an open question would have many answers.
            ["select: lamp (0)", "relate: girl,to the left of,s (1)", "verify rel: umbrella,holding,o (-)"],
            "no",
            [("Is there a girl to the left of the lamp?", "yes"), ("Is the girl holding an umbrella?", "no")],
        ),
        (
            ["select: man (0)", "relate: beard,of,s (1)", "query: length"],
            "long",
            [("Does the man have a beard?", "yes"), ("Is the beard long or short?", "long")],
        ),
        (  # "man" may also be a correct name for a batter.
            ["select: bat (0)", "relate: batter,holding,s (1)", "verify age: young"],
            "yes",
            [("Is there a batter holding the bat?", "yes"), ("Is the batter young?", "yes")],
        ),
        (  # The image may have other vehicles, and nothing names this one.
            ["select: horse (0)", "relate: vehicle,near,s (1)", "query: color"],
            "red",
            [("Is there a vehicle near the horse?", "yes"), ("What color is the vehicle?", None)],
        ),
        (
            ["select: cup (0)", "relate: cup,near,s (1)", "query: color"],
            "red",
            [("Is there a cup near another cup?", "yes"), ("What color is the cup?", None)],
        ),
        (["select: wire (0)", "relate: _,connected to,o (1)", "query: name"], "pole", [("The question?", "pole")]),
        (["select: hat (0)", "query: color"], "red", [("The question?", "red")]),
    ],
)
def test_gqa_program_gives_single_hop_questions(tmp_path, steps, answer, expected):
    decomposition = find_gqa_steps(tmp_path, build_gqa_record("The question?", answer, steps=steps))
    assert list_pairs(decomposition.steps) == expected


def test_another_question_about_the_image_names_the_bridge_object(tmp_path):
    other_record = build_gqa_record("What animal is it?", "dog", steps=("select: animal (1)", "query: name"))
    decomposition = find_gqa_steps(tmp_path, DOG_RECORD, other_record)
    assert decomposition.source == "program"
    assert list_pairs(decomposition.steps) == [
        ("What kind of animal is on the sofa?", "dog"),
        ("What is the dog holding?", "bone"),
    ]


def test_scene_graph_gives_names_boxes_and_other_answers(tmp_path):
    graph = build_scene_graph(["sofa", "dog", "bone", "cat"], [(1, "on", 0), (1, "holding", 2), (3, "on", 0)])
    graphs = write_json(tmp_path / "graphs.json", {"cat": graph})
    decomposition = find_gqa_steps(tmp_path, DOG_RECORD, scene_graphs=graphs)
    first_step = decomposition.steps[0]
    assert decomposition.source == "scene-graph"
    assert (first_step.answer, first_step.other_answers) == ("dog", ("cat",))
    assert first_step.box == (0, 0, 0.175, 0.5)


@pytest.mark.parametrize(
    ("other_color", "expected"),
    [("white", ("What is the black dog holding?", "bone")), ("black", ("What is the dog holding?", None))],
)
def test_bridge_object_must_differ_from_others_of_its_name(tmp_path, other_color, expected):
    graph = build_scene_graph(["sofa", "dog", "bone", "dog"], [(1, "on", 0)])
    graph["objects"]["1"]["attributes"] = ["black"]
    graph["objects"]["3"]["attributes"] = [other_color]
    graphs = write_json(tmp_path / "graphs.json", {"cat": graph})
    assert list_pairs(find_gqa_steps(tmp_path, DOG_RECORD, scene_graphs=graphs).steps)[1] == expected


def test_scene_graphs_of_other_images_are_refused(tmp_path):
    graphs = write_json(tmp_path / "graphs.json", {"other": build_scene_graph(["sofa"], [])})
    with pytest.raises(hopscope.InputError, match="has no graph for any image"):
        find_gqa_steps(tmp_path, DOG_RECORD, scene_graphs=graphs)


def test_remaining_question_keeps_the_later_hops(tmp_path):
    steps = ("select: rug (0)", "relate: dog,on,s (1)", "relate: ball,holding,o (2)", "query: color")
    decomposition = find_gqa_steps(tmp_path, build_gqa_record("The question?", "red", steps=steps))
    assert [step.remaining_question for step in decomposition.steps] == [
        "What color is the ball that the dog is holding?",
        "What color is the ball?",
        None,
    ]


def test_position_step_is_never_cropped(tmp_path):
    record = build_gqa_record("On which side is the cup?", "left", steps=("select: cup (0)", "query: hposition"))
    assert find_gqa_steps(tmp_path, record).steps[0].object_names == ()


def test_file_steps_precede_the_program(tmp_path):
    decomposition = find_gqa_steps(tmp_path, DOG_RECORD | {"steps": [{"question": "Who?", "answer": "dog"}]})
    assert (decomposition.source, list_pairs(decomposition.steps)) == ("file", [("Who?", "dog")])


def test_gold_path_in_any_order_gives_typed_steps(tmp_path):
    path = [["teddy bear", "named after", "Roosevelt"], ["girl", "holding", "teddy bear"]]
    row = {"image": "a.jpg", "question": "After whom is the girl's toy named?", "answer": "Roosevelt", "path": path}
    decomposition = find_first_steps(write_jsonl(tmp_path / "data.jsonl", [row]))
    assert decomposition.source == "path"
    assert [(step.question, step.answer, step.type) for step in decomposition.steps] == [
        ("What is the girl holding?", "teddy bear", "visual"),
        ("What is the teddy bear named after?", "Roosevelt", "beyond-visual"),
    ]


@pytest.mark.parametrize(("answer", "expected"), [("red", ["yes", None]), ("no", [None, None]), ("0", [None, None])])
def test_path_without_the_answer_is_checked_only_if_it_is_true(answer, expected):
    sample = Sample("1", "a.jpg", "What about the kite?", (answer,), path=(Triplet("man", "holding", "kite"),))
    assert [step.answer for step in write_path_checks(sample)] == expected


def assert_no_step_contains_its_answer(steps):
    for step in steps:
        assert not (step.answer and contains_phrase(step.question, step.answer)), step


@given(NOUNS, st.lists(st.tuples(NOUNS, RELATIONS, st.sampled_from("so")), min_size=2, max_size=4), NOUNS)
def test_no_program_step_contains_its_answer(start, hops, answer):
    texts = [f"relate: {noun},{relation},{role} ({n})" for n, (noun, relation, role) in enumerate(hops, start=1)]
    record = build_gqa_record("?", answer, steps=[f"select: {start} (0)", *texts, "query: name"])
    program = serialize_program("a", [GqaOperation(**step) for step in record["semantic"]])
    sample = Sample("1", "a.jpg", "?", (answer,), functional_program=program)
    steps = write_steps(build_gqa_outlines([sample], {})["1"], sample)
    assert len(steps) == len(hops)
    assert steps[-1].answer in (answer, None)
    assert_no_step_contains_its_answer(steps)


@given(st.data(), st.lists(NOUNS | st.text(max_size=4), min_size=3, max_size=5))
def test_no_path_step_contains_its_answer(data, names):
    path = [Triplet(subject, data.draw(RELATIONS), target) for subject, target in pairwise(names)]
    sample = Sample("1", "a.jpg", "What is it?", (names[-1],), path=tuple(data.draw(st.permutations(path))))
    assert_no_step_contains_its_answer(write_path_steps(sample) or write_path_checks(sample))


def test_real_programs_give_steps_that_hide_their_answers(real_data):
    dataset = hopscope.read_questions(real_data / "gqa/testdev_balanced_questions.json", limit=600)
    finder = pickle.loads(pickle.dumps(StepFinder(dataset, hopscope.Config())))
    step_lists = [finder.find_steps(sample, None).steps for sample in dataset.examples]
    open_steps = [step for steps in step_lists if len(steps) > 1 for step in steps if " or " not in step.question]
    assert len(open_steps) > 100
    assert_no_step_contains_its_answer(open_steps)


@pytest.mark.parametrize(
    ("pairs", "expected_reason"),
    [
        ([("Where is it?", "fridge"), ("How is a fridge?", "Cold.")], None),
        ([("Where is it?", "fridge"), ("How is a fridge?", "white")], "the written steps don't end in the gold answer"),
        ([], "the written steps don't end in the gold answer"),
        ([("How is it?", "cold")] * 2, "the written steps repeat a question"),
        ([(f"Step {n}?", "cold") for n in range(7)], "the model wrote more than 6 steps"),
    ],
)
def test_written_steps_are_distrusted_unless_they_lead_to_the_answer(pairs, expected_reason):
    steps = [WrittenStep(**build_written_step(*pair)) for pair in pairs]
    assert convert_written_steps(steps, Sample("1", "", "How?", ("cold",))).distrust_reason == expected_reason


def test_written_step_that_contains_its_answer_has_none():
    steps = [build_written_step("Is it in the fridge?", "fridge"), build_written_step("How is it?", "cold")]
    decomposition = convert_written_steps([WrittenStep(**step) for step in steps], Sample("1", "", "How?", ("cold",)))
    assert [step.answer for step in decomposition.steps] == [None, "cold"]


@pytest.fixture
def free_question_file(tmp_path):
    row = {"image": "cat.jpg", "question": "How warm is the bottle?", "answer": "cold", "rationale": "It is chilled."}
    return write_jsonl(tmp_path / "data.jsonl", [row])


@pytest.mark.slow
@pytest.mark.parametrize(("role", "sees_image"), [("teacher", True), ("llm", False)])
def test_model_writes_steps_from_triplets_and_rationale(monkeypatch, free_question_file, photos, role, sees_image):
    steps = [build_written_step("Where is it?", "fridge"), build_written_step("How is it?", "cold", "beyond-visual")]

    def reply(message):
        if "It is chilled." in message and "(bottle, in, fridge)" in message:
            return json.dumps(steps)
        return "(bottle, in, fridge)" if "?" not in message else "The bottle in the fridge is cold."

    config, engine = build_scripted_config(monkeypatch, reply)
    config = hopscope.Config(**{role: config.vlm.model_copy(update={"model": "large"})})
    decomposition = find_first_steps(free_question_file, config, ImageFile(photos / "cat.jpg"))
    assert (decomposition.source, decomposition.distrust_reason) == ("model", None)
    assert [step.type for step in decomposition.steps] == ["visual", "beyond-visual"]
    assert any(not isinstance(part, str) for part in engine.requests[-1].turns[-1][1]) == sees_image


def test_step_writer_is_tuned_saved_and_loaded(tmp_path):
    steps = [build_written_step("Where is it?", "fridge")]
    example = dspy.Example(question="Where is it?", answer="fridge", path=[]).with_inputs("question", "answer", "path")
    with use_scripted_model(lambda _: json.dumps(steps)):
        optimizer = dspy.BootstrapFewShot(max_labeled_demos=0)
        tuned = optimizer.compile(hopscope.WriteSteps(), trainset=[example])
    hopscope.save_program(tuned, tmp_path / "steps.json")
    (demo,) = hopscope.load_program(tmp_path / "steps.json").write.demos
    assert list(map(dict, demo["steps"])) == steps


def test_built_in_model_is_not_asked_to_write_steps(free_question_file):
    assert "too small" in find_first_steps(free_question_file).distrust_reason


def test_own_step_program_is_used_with_any_model(monkeypatch, free_question_file):
    class FixedSteps(dspy.Module):
        def forward(self, question, answer):
            return dspy.Prediction(steps=[build_written_step("Where?", "fridge"), build_written_step("How?", answer)])

    config, _ = build_scripted_config(monkeypatch, str)
    decomposition = find_first_steps(free_question_file, config, step_program=FixedSteps())
    assert list_pairs(decomposition.steps) == [("Where?", "fridge"), ("How?", "cold")]


def test_step_program_must_take_the_answer(free_question_file):
    with pytest.raises(hopscope.InputError, match="direct writes no steps"):
        find_first_steps(free_question_file, step_program="direct")


@pytest.mark.slow
def test_real_model_writes_steps_with_a_saved_program(tmp_path):
    program = hopscope.load_program("steps")
    program.write.demos = program.write.demos[1:2]
    hopscope.save_program(program, tmp_path / "steps.json")
    row = {"image": "a.jpg", "question": "How many cups are on the table?", "answer": "2"}
    file = write_jsonl(tmp_path / "data.jsonl", [row | {"path": [["cups", "on", "table"]]}])
    config = hopscope.load_config(None, [f"teacher.model={SMALL_LLM}"])
    decomposition = find_first_steps(file, config, step_program=tmp_path / "steps.json")
    assert decomposition.source == "model"
    assert decomposition.steps[0].question.startswith("How many")
