"""Test the `auto` optimizer on scripted models, each of which has one improvement to be found."""

import json
import random
import re
from dataclasses import replace

import dspy
import pytest
from PIL import Image
from scripted import ScriptedEngine, build_scripted_config, use_scripted_model
from support import invoke_cli, read_jsonl, write_jsonl

import hopscope
from hopscope.backends.disk_cache import DiskCache
from hopscope.data.image_file import to_dspy_image
from hopscope.errors import ServerDownError

ADDITION_ROWS = [{"question": f"What is {a} and {b}?", "answer": str(a + b)} for a in range(10) for b in range(10)]
SERVER_OPTIONS = ["--set", "vlm.backend=openai", "--set", "vlm.url=http://127.0.0.1"]
CUSTOM_OPTIMIZERS = """
class Helpful:
    instruction = "Answer briefly."

    def __init__(self, metric): ...

    def compile(self, student, *, trainset):
        student.predict.signature = student.predict.signature.with_instructions(self.instruction)
        return student

class Useless(Helpful):
    instruction = "Be kind."
"""


def compute_sum(message):
    return str(sum(map(int, re.search(r"What is (\d+) and (\d+)", message).groups())))


def is_proposal_request(message):
    return "Mistakes:" in message


def respond_briefly_if_instructed(message):
    if is_proposal_request(message):
        return "Think hard."
    return compute_sum(message) if "Answer briefly." in message else "It is hard to say"


def build_examples(rows):
    return [dspy.Example(**row).with_inputs("question") for row in rows]


def compile_addition_predictor(optimizer):
    return optimizer.compile(dspy.Predict("question -> answer"), trainset=build_examples(ADDITION_ROWS))


@pytest.fixture
def addition_file(tmp_path):
    return write_jsonl(tmp_path / "addition.jsonl", ADDITION_ROWS)


@pytest.mark.slow
def test_command_finds_an_instruction_and_prints_its_diff(addition_file, tmp_path, monkeypatch):
    build_scripted_config(monkeypatch, respond_briefly_if_instructed)
    program_file = tmp_path / "tuned.json"
    result = invoke_cli(
        "optimize", addition_file, "--out", program_file, "--budget", 200, "--max-cost", 1, *SERVER_OPTIONS
    )
    output = " ".join(result.stdout.split())
    assert result.exit_code == 0
    assert "The tuned program is proved better." in output
    assert "0.00 before, 100.00 after" in output
    assert re.search(r'- predict.instructions: "Answer the question.* \+ predict.instructions: "Answer briefly', output)
    assert "Fixed (3 of" in output
    assert "Cost per question" in output
    assert json.loads(program_file.read_text())["tuning"]["spent"] <= 200

    for name, program in (("old", "direct"), ("new", program_file)):
        invoke_cli("eval", addition_file, "--limit", 5, "--program", program, "--out", tmp_path / name, *SERVER_OPTIONS)
    assert "+ predict.instructions:" in invoke_cli("compare", tmp_path / "old", tmp_path / "new").stdout


@pytest.mark.slow
def test_proposer_finds_an_instruction_that_no_template_has():
    proposal_requests = []

    def respond(message):
        if is_proposal_request(message):
            proposal_requests.append(message)
            return "Use digits."
        return compute_sum(message) if "Use digits." in message else "many"

    with use_scripted_model(respond):
        tuned = compile_addition_predictor(hopscope.Auto(hopscope.answer_metric, 120))
    assert tuned.signature.instructions == "Use digits."
    assert "Expected: {'answer':" in proposal_requests[0]


@pytest.mark.slow
def test_demo_retriever_is_found_for_a_plain_predictor_and_saved(tmp_path):
    rows = [
        {"question": f"Code of {name} {name}{index}", "answer": name[::-1]}
        for name in ("ab", "cd", "ef", "gh", "ij", "kl")
        for index in range(10)  # too few for a reranker, which would find the same labels at a lower cost
    ]

    def copy_last_demo(request):
        demo_answers = [parts[0] for role, parts in request.turns if role == "assistant"]
        response = demo_answers[-1] if demo_answers else "unknown"
        return ScriptedEngine(lambda _: response, None).generate(request)

    optimizer = hopscope.Auto(hopscope.answer_metric, 250)
    with use_scripted_model(None):
        dspy.settings.lm.engine.generate = copy_last_demo
        tuned = optimizer.compile(dspy.Predict("question -> answer"), trainset=build_examples(rows))
        hopscope.save_program(tuned, tmp_path / "tuned.json")
        loaded = hopscope.load_program(dspy.Predict("question -> answer"), tmp_path / "tuned.json")
        assert loaded(question="Code of gh gh99").answer == "hg"
    assert "nearest" in optimizer.steps[0]["change"]
    with pytest.raises(hopscope.InputError, match=r"use hopscope\.save_program"):
        tuned.save(tmp_path / "saved_by_dspy.json")


@pytest.mark.slow
@pytest.mark.parametrize("budget", [130, 300])
def test_reranker_corrects_a_bias_and_is_saved_as_data(tmp_path, monkeypatch, budget):
    """The model always answers no, but with a lower probability where the gold answer is yes."""
    rng = random.Random(0)
    gold_answers = ["yes" if rng.random() < 0.5 else "no" for _ in range(160)]

    def respond(message):
        if is_proposal_request(message):
            return "Think hard."
        index = int(re.search(r"Is (\d+) in", message)[1])
        return {"no": 0.6, "yes": 0.4} if gold_answers[index] == "yes" else {"no": 0.95, "yes": 0.05}

    config, engine = build_scripted_config(monkeypatch, respond)
    rows = [{"question": f"Is {index} in?", "answer": answer} for index, answer in enumerate(gold_answers)]
    program = dspy.Predict("image, question -> answer")
    program_file = tmp_path / "tuned.json"
    result = hopscope.optimize(rows[:140], program=program, out=program_file, config=config, budget=budget)
    assert result["held_out"]["after"] == 100
    assert result["fit"]["gain"] > 30
    assert json.loads(program_file.read_text())["choice"].keys() >= {"weights", "biases", "labelled"}

    engine.requests.clear()
    tuned = hopscope.load_program(program, program_file)
    assert hopscope.evaluate(rows[140:], program=tuned, config=config, out=tmp_path / "run")["accuracy"] == 100
    assert len(engine.requests) == 20
    run_rows = read_jsonl(tmp_path / "run/predictions.jsonl")
    assert {row["outputs"].get("model_answer") for row in run_rows} == {"no", None}


def test_student_is_kept_if_every_change_is_worse():
    def respond(message):
        return compute_sum(message) if message.startswith("What is") else "many"

    optimizer = hopscope.Auto(hopscope.answer_metric, 80)
    with use_scripted_model(respond, parameters=1):
        compile_addition_predictor(optimizer)
    assert optimizer.steps == []
    assert optimizer.result.conclusion.startswith("No candidate is likely to help")


def test_candidate_is_not_selected_before_its_first_sample_is_complete():
    optimizer = hopscope.Auto(hopscope.answer_metric, budget=30)
    with use_scripted_model(respond_briefly_if_instructed, parameters=1):
        compile_addition_predictor(optimizer)
    assert optimizer.steps == []
    assert optimizer.result.ended_by == "budget"


@pytest.mark.parametrize(("max_cost", "expected_step_count"), [(3, 0), (6, 1)])
def test_max_cost_limits_the_tokens_of_a_candidate(max_cost, expected_step_count):
    optimizer = hopscope.Auto(hopscope.answer_metric, 100, max_cost=max_cost)
    with use_scripted_model(respond_briefly_if_instructed, parameters=1):
        engine = dspy.settings.lm.engine
        generate = engine.generate

        def generate_with_token_count(request):
            prompt_tokens = 500 if "Answer briefly." in str(request.turns) else 100
            return replace(generate(request), prompt_tokens=prompt_tokens)

        engine.generate = generate_with_token_count
        compile_addition_predictor(optimizer)
    assert len(optimizer.steps) == expected_step_count


@pytest.mark.parametrize(
    ("class_name", "expected_step_count", "expected_instruction"),
    [("Helpful", 1, "Answer briefly."), ("Useless", 0, "Answer the question using a single word or phrase.")],
)
def test_custom_optimizer_is_validated(class_name, expected_step_count, expected_instruction, tmp_path, monkeypatch):
    config, _ = build_scripted_config(monkeypatch, respond_briefly_if_instructed)
    (tmp_path / "custom.py").write_text(CUSTOM_OPTIMIZERS)
    program_file = tmp_path / "tuned.json"
    optimizer = f"{tmp_path}/custom.py:{class_name}"
    result = hopscope.optimize(ADDITION_ROWS[:24], optimizer=optimizer, out=program_file, config=config)
    assert len(result["steps"]) == expected_step_count
    assert hopscope.load_program(program_file).predict.signature.instructions == expected_instruction


@pytest.mark.slow
def test_dollars_limit_the_search():
    optimizer = hopscope.Auto(hopscope.answer_metric, 5000, dollars=2)
    with use_scripted_model(respond_briefly_if_instructed):
        engine = dspy.settings.lm.engine
        generate = engine.generate
        engine.generate = lambda request: replace(generate(request), cost=0.01)
        compile_addition_predictor(optimizer)
    assert 0 < optimizer.result.race.runner.spent_dollars <= 2.001
    assert optimizer.result.ended_by == "dollars"
    assert len(optimizer.steps) == 1


@pytest.mark.slow
def test_interrupted_search_resumes_from_the_response_cache(addition_file, tmp_path, monkeypatch):
    config, engine = build_scripted_config(monkeypatch, respond_briefly_if_instructed)
    monkeypatch.setenv("HOPSCOPE_CACHE", str(tmp_path / "cache"))
    engine._response_cache = DiskCache("responses")
    generate = engine.generate
    program_file = tmp_path / "tuned.json"

    def generate_until_outage(request):
        if len(engine.requests) > 100:
            raise ServerDownError("connection refused")
        return generate(request)

    engine.generate = generate_until_outage
    with pytest.raises(ServerDownError):
        hopscope.optimize(addition_file, out=program_file, config=config, budget=200)
    assert not program_file.exists()

    engine.generate = generate
    assert hopscope.optimize(addition_file, out=program_file, config=config, budget=200)["held_out"]["after"] == 100
    repeated_request_count = len(engine.requests) - len(set(engine.requests))
    assert repeated_request_count < 50  # Only the requests that were in flight are repeated.


@pytest.mark.slow
def test_auto_shortens_the_answers_of_a_real_model(small_model):
    questions = ("What color is this?", "Which color is the picture?", "What is the color of the image?")
    examples = []
    for color in ("red", "blue"):
        image = to_dspy_image(Image.new("RGB", (32, 32), color))
        for question in questions:
            examples.append(dspy.Example(image=image, question=question, answer=color).with_inputs("image", "question"))
    signature = dspy.Signature("image: dspy.Image, question -> answer", "Describe it in detail.")
    optimizer = hopscope.Auto(hopscope.answer_metric, budget=60, max_cost=1)
    tuned = optimizer.compile(dspy.Predict(signature, max_tokens=4), trainset=examples)
    assert "instruction" in optimizer.steps[0]["change"]
    assert hopscope.answer_metric(examples[-1], tuned(**examples[-1].inputs())) == 1
