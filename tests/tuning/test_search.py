"""Test cross-fitting, the candidates of a vision program, limits, progress and cancellation, on scripted models."""

import re
import threading
from dataclasses import replace

import dspy
import pytest
from PIL import Image
from scripted import ScriptedEngine, build_scripted_config, use_scripted_model

import hopscope
from hopscope.backends.concurrency import STOP_EVENT, StoppedError
from hopscope.tuning.auto.demos import DemoVariants
from hopscope.tuning.candidates import Candidate, assign_folds

GATES = {"north": (220, 30, 30), "south": (30, 220, 30), "east": (30, 30, 220)}
NUMBER_ROWS = [{"question": f"What follows the number {number}?", "answer": str(number + 1)} for number in range(40)]


@pytest.fixture(scope="module")
def gate_options(tmp_path_factory):
    """One question for 24 images, whose label depends on the color."""
    directory = tmp_path_factory.mktemp("gates")
    rows = []
    for gate, color in GATES.items():
        for index in range(8):
            shade = [value + 30 * (index >> channel & 1) - 15 for channel, value in enumerate(color)]
            Image.new("RGB", (16, 16), tuple(shade)).save(directory / f"{gate}{index}.png")
            rows.append({"image": f"{gate}{index}.png", "question": "Which gate?", "answer": gate})
    return {"data": rows, "images": directory, "program": dspy.Predict("image: dspy.Image, question -> answer")}


def build_config(monkeypatch, respond):
    """Return a config whose model computes its response from the whole request."""
    config, engine = build_scripted_config(monkeypatch, None)
    engine.parameters = 1
    engine.generate = lambda request: ScriptedEngine(lambda _: respond(request), None).generate(request)
    return config


def copy_last_demo(request):
    demo_answers = [parts[0] for role, parts in request.turns if role == "assistant"]
    return demo_answers[-1] if demo_answers else "unknown"


def test_no_question_is_scored_with_a_demo_of_its_image(gate_options):
    rows = [
        row | {"question": f"{text} {row['image']}?"} for row in gate_options["data"] for text in ("Where", "Which")
    ]
    examples = assign_folds(hopscope.load_devset(rows, gate_options["images"]), seed=0)
    start = Candidate.from_program("start", gate_options["program"])
    variants = DemoVariants(start, "self", examples, shots=8)
    candidates = [*variants.vary_text_demos(), *variants.vary_image_demos(can_compare_images=True)]
    assert len(candidates) == 7
    for candidate in candidates:
        for example in examples:
            predictor = candidate.get_program(example.fold)
            demos = predictor.nearest.demos if predictor.nearest else predictor.demos
            image_name = example.example.question.split()[-1]
            assert demos
            assert not [demo for demo in demos if demo["question"].endswith(image_name)]
    assert len(candidates[0].get_program().nearest.demos) == len(rows)


@pytest.mark.slow
def test_image_neighbors_are_found_for_one_question_with_own_labels(gate_options, color_encoder, tmp_path, monkeypatch):
    config = build_config(monkeypatch, copy_last_demo)
    result = hopscope.optimize(**gate_options, config=config, out=tmp_path / "tuned.json", budget=200)
    assert result["steps"][0]["change"] == "the 4 nearest image demos by image for self"
    assert result["verdict"] == "proved better"
    assert result["estimate"]["n"] == 24
    assert result["nearest_label"] == {"image": 100}


@pytest.mark.slow
def test_max_cost_below_one_finds_the_smallest_sufficient_image_size(
    gate_options, color_encoder, tmp_path, monkeypatch
):
    def create_engine(image_size):
        engine = ScriptedEngine(lambda _: "yes" if image_size >= 256 else "no", parameters=1)
        generate = engine.generate
        engine.generate = lambda request: replace(generate(request), prompt_tokens=image_size)
        engine.image_size = image_size
        engine.create_resized_engine = create_engine
        return engine

    config, _ = build_scripted_config(monkeypatch, None)
    monkeypatch.setattr("hopscope.backends.models.ServerEngine", lambda *_: create_engine(512))
    options = gate_options | {"data": [row | {"answer": "yes"} for row in gate_options["data"] for _ in range(2)]}
    result = hopscope.optimize(**options, config=config, out=tmp_path / "tuned.json", budget=500, max_cost=0.9)
    assert [step["change"] for step in result["steps"]] == ["image_size 256"]
    assert result["verdict"] == "likely no worse"
    assert [(row["change"], row["tokens"]) for row in result["frontier"] if row["selected"]] == [
        ("image_size 256", 257)
    ]


def test_stages_that_the_budget_cuts_are_named(gate_options, color_encoder, tmp_path, monkeypatch):
    config = build_config(monkeypatch, copy_last_demo)
    result = hopscope.optimize(**gate_options, config=config, out=tmp_path / "tuned.json", budget=40)
    assert result["spent"] == 40
    assert re.search(r"--budget cut these stages short: .*image demos \(2 not tried\)", result["conclusion"])


def test_search_continues_without_an_image_encoder(gate_options, caplog):
    optimizer = hopscope.Auto(hopscope.answer_metric, budget=20)
    with use_scripted_model(lambda _: "north", parameters=1):
        examples = hopscope.load_devset(gate_options["data"], gate_options["images"])
        optimizer.compile(gate_options["program"], trainset=examples)
    assert "not retrieved by image" in caplog.text
    assert "image demos (1 not tried)" in optimizer.result.conclusion


@pytest.mark.slow
def test_reflection_model_sees_the_failing_step_and_no_scored_question(tmp_path, monkeypatch):
    proposal_requests = []
    scored_questions = []

    def respond(message):
        if "Mistakes:" in message:
            proposal_requests.append(message)
            return "Count on."
        if "Count on." in message:
            scored_questions.extend(re.findall(r"What follows the number \d+\?", message)[-1:])
        return "1"

    config, _ = build_scripted_config(monkeypatch, respond)
    rows = [
        row | {"steps": [{"question": "What is one?", "answer": "1"}, {"question": "Add it.", "answer": row["answer"]}]}
        for row in NUMBER_ROWS[1:11]
    ]
    hopscope.optimize(rows, config=config, out=tmp_path / "tuned.json", budget=300, max_cost=1)
    assert "Step 2 of 2 fails" in proposal_requests[0]
    assert scored_questions
    assert not [question for question in scored_questions if question in "".join(proposal_requests)]


@pytest.mark.slow
def test_progress_names_the_stage_and_the_best_candidate(tmp_path, monkeypatch):
    def respond(request):
        return "yes" if "Answer yes." in str(request.turns) else "no"

    updates = []
    rows = [row | {"answer": "yes"} for row in NUMBER_ROWS]
    config = build_config(monkeypatch, respond)
    result = hopscope.optimize(rows, config=config, out=tmp_path / "tuned.json", budget=100, on_progress=updates.append)
    assert [update["spent"] for update in updates] == list(range(1, result["spent"] + 1))
    assert "instructions" in {update["stage"] for update in updates}
    assert updates[-1]["best"] == "a new instruction for predict"


@pytest.mark.parametrize("optimizer", ["auto", "random-search"])
def test_stop_event_cancels_the_search(optimizer, tmp_path, monkeypatch):
    stop_event = threading.Event()

    def stop_after_twenty_runs(progress):
        if progress["spent"] >= 20:
            stop_event.set()

    options = {"config": build_config(monkeypatch, copy_last_demo), "on_progress": stop_after_twenty_runs}
    token = STOP_EVENT.set(stop_event)
    try:
        with pytest.raises(StoppedError):
            hopscope.optimize(NUMBER_ROWS, optimizer=optimizer, out=tmp_path / "tuned.json", **options)
    finally:
        STOP_EVENT.reset(token)
    assert not (tmp_path / "tuned.json").exists()


@pytest.mark.parametrize("optimizer", ["auto", "random-search"])
def test_minutes_end_the_search_with_a_result(optimizer, tmp_path, monkeypatch):
    """The clock advances by a minute once 20 runs have finished."""
    updates = []
    clock = type("Clock", (), {"monotonic": lambda: 60 * (len(updates) >= 20)})
    monkeypatch.setattr("hopscope.tuning.trials.time", clock)
    options = {"config": build_config(monkeypatch, copy_last_demo), "on_progress": updates.append}
    result = hopscope.optimize(NUMBER_ROWS, optimizer=optimizer, minutes=1, out=tmp_path / "tuned.json", **options)
    assert result["ended_by"] == "minutes"
    assert result["spent"] < 60


def test_result_that_its_whole_fold_scored_is_not_reported_as_cut(tmp_path, monkeypatch):
    """The optimizer uses its whole budget, so only one fold scores a result, which equals the starting program."""
    config = build_config(monkeypatch, lambda _: "1")
    result = hopscope.optimize(NUMBER_ROWS, optimizer="bootstrap", budget=10, config=config, out=tmp_path / "out.json")
    assert result["cut_stages"] == []


def test_both_folds_score_a_dspy_optimizer(tmp_path, monkeypatch):
    rows = [row | {"answer": "yes"} for row in NUMBER_ROWS]
    config = build_config(monkeypatch, copy_last_demo)
    result = hopscope.optimize(rows, optimizer="labeled", config=config, out=tmp_path / "tuned.json")
    assert result["estimate"]["candidates"] == 2
    assert result["split"]["validation"]["n"] == len(rows)
    assert result["verdict"] == "proved better"
