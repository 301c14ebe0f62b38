"""Exported programs: the template's requests against a server's log, and the state in plain DSPy."""

import json
import runpy
import subprocess
import sys

import dspy
import pytest
from dspy.lm15 import Config, Message, Request, TextPart
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import FakeServer, build_response, list_server_overrides
from typer.testing import CliRunner

import hopscope
from hopscope.backends.generation import build_image_part
from hopscope.cli import app
from hopscope.data.image_file import to_lazy_image
from hopscope.predict.reranked_program import RerankedProgram
from hopscope.signatures.forms import SentencesForm, ShortAnswerForm
from hopscope.tuning.export.standalone import render

INSTRUCTION = 'Reply {{briefly}} to {question}, $x <image 9> """ \\n'
QUESTIONS = [
    (["cat.jpg"], "What is {question} \\1?", []),
    (["cat.jpg", "woman.jpg"], "Is <image 2> larger than <image 2>?", []),
    (["woman.jpg"], "Which one?", ["a cat", "a rather long choice (of text)"]),
    (["woman.jpg"], "Which grade?", ["B", "A"]),
]


def generate_text(body):
    text = "A" if "\\nA. " in json.dumps(body["messages"][-1]) else "1. It is a cat.  It is a cat."
    return json.dumps({"answer": text}) if "response_format" in body else text


@pytest.fixture
def server():
    with FakeServer() as fake:
        fake.answer = lambda body: build_response(generate_text(body))
        yield fake


def build_tuned_program(name, photos):
    program = hopscope.load_program(name)
    demo = {"image": hopscope.ImageFile(photos / "coffee.jpg"), "question": "What {drink}?", "answer": "coffee"}
    for predictor in program.predictors():
        predictor.signature = predictor.signature.with_instructions(INSTRUCTION)
        predictor.demos = [demo | {"rationale": ["A cup."]}, demo | {"choices": ["tea", "coffee"]}]
    return program


def render_requests(directory, images, question, choices):
    bodies = []

    def send(body):
        bodies.append(body)
        return generate_text(body)

    answer = runpy.run_path(str(directory / "render.py"))["answer_question"](send, images, question, choices)
    return bodies, answer


def drop_logprobs(bodies):
    return [{key: value for key, value in body.items() if "logprobs" not in key} for body in bodies]


@pytest.mark.parametrize(
    ("name", "constraint_field", "overrides", "prompt_settings"),
    [
        ("direct", "structured_outputs", [], {}),
        ("cot", "structured_outputs", ["vlm.image_size=100"], {}),
        ("apcot", "response_format", ["vlm.image_size=64", "vlm.backend=openai"], {}),
        ("direct", "structured_outputs", ["vlm.image_size=32"], {"image_size": 48, "question_first": True}),
        ("direct", "structured_outputs", [], {"image_size": 32, "instruction_first": True, "question_first": True}),
    ],
)
def test_template_gives_the_evaluated_requests(
    server, photos, tmp_path, name, constraint_field, overrides, prompt_settings
):
    server.supported_fields = {constraint_field}
    config = hopscope.load_config(overrides=list_server_overrides(server, "vlm.system_prompt=Be {x}.", *overrides))
    program = build_tuned_program(name, photos)
    hopscope.set_prompt_settings(program, **prompt_settings)
    hopscope.export(program, out=tmp_path, config=config)
    for image_names, question, choices in QUESTIONS:
        paths = [photos / image_name for image_name in image_names]
        server.requests.clear()
        with hopscope.using(config):
            prediction = program(image=list(map(hopscope.ImageFile, paths)), question=question, choices=choices or None)
        bodies, answer = render_requests(tmp_path, paths, question, choices)
        assert bodies == drop_logprobs(server.requests)
        assert answer == prediction.answer


@pytest.mark.parametrize(("task", "choices"), [("vizwiz", []), ("mmstar", ["cat", "dog", "cow"])])
def test_template_has_the_benchmark_prompt(server, photos, tmp_path, task, choices):
    row = {"id": "1", "image": "cat.jpg", "question": "what is That?", "answer": "cat"}
    data = tmp_path / "questions.jsonl"
    data.write_text(json.dumps(row | ({"choices": choices} if choices else {})))
    config = hopscope.load_config(overrides=list_server_overrides(server))
    hopscope.evaluate(data, out=tmp_path / "run", images=photos, task=task, config=config)
    hopscope.export("direct", out=tmp_path / "export", config=config, data=data, task=task)
    bodies, _ = render_requests(tmp_path / "export", [photos / "cat.jpg"], "what is That?", choices)
    assert bodies == drop_logprobs(server.requests)


def test_parts_that_need_hopscope_are_refused_unless_omitted(server, tmp_path):
    config = hopscope.load_config(overrides=list_server_overrides(server, "guide=on"))
    inner_program = hopscope.CoT()
    inner_program.conclude.nearest = hopscope.Nearest([{"question": "Why?", "answer": "no"}], 1, ["question"])
    program = RerankedProgram(inner_program, reranker=None)
    with pytest.raises(hopscope.InputError, match="--without reranker --without guides --without retrieval"):
        hopscope.export(program, out=tmp_path, config=config)
    assert list(tmp_path.iterdir()) == []
    result = hopscope.export(program, out=tmp_path, config=config, without=["reranker", "guides", "retrieval"])
    assert result["omitted"] == [
        "the answer reranker",
        "the RationaleGuide of `reason`",
        "the retrieved demos of `conclude`",
    ]


@pytest.mark.parametrize(("program", "part"), [("best", "rules"), (dspy.ChainOfThought("a -> b"), "control flow")])
def test_program_with_code_is_refused(tmp_path, program, part):
    with pytest.raises(hopscope.InputError, match=part):
        hopscope.export(program, out=tmp_path)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["A", "b", ". ", ".", "\n", "1. ", "Mr", " ", "- "])).map("".join))
def test_standalone_parsers_match_the_forms(text):
    prompt = {"json_instruction": None, "choice_spelling": None}
    assert render.parse_response(prompt | {"parser": "short_answer"}, text, []) == ShortAnswerForm().read(text, {})
    assert render.parse_response(prompt | {"parser": "sentences"}, text, []) == " ".join(SentencesForm().read(text, {}))


PLAIN_DSPY_SCRIPT = """
import json, sys
sys.modules["hopscope"] = None
import dspy, program, render
lm = dspy.utils.DummyLM([{"answer": "dog"}, {"rationale": ["Fur."]}, {"answer": "cat"}])
with dspy.context(lm=lm):
    loaded = program.load_program()
    answer = loaded(image=None, question="What?").answer
print(json.dumps([answer, loaded.conclude.signature.instructions, str(lm.history[-1]["messages"])]))
"""


@pytest.mark.slow
def test_state_runs_in_plain_dspy(server, photos, tmp_path):
    hopscope.save_program(build_tuned_program("apcot", photos), tmp_path / "tuned.json")
    overrides = [f"--set={override}" for override in list_server_overrides(server)]
    result = CliRunner().invoke(app, ["export", str(tmp_path / "tuned.json"), f"--out={tmp_path}/export", *overrides])
    assert result.exit_code == 0, result.output
    output = subprocess.check_output([sys.executable, "-c", PLAIN_DSPY_SCRIPT], cwd=tmp_path / "export")
    answer, instruction, messages = json.loads(output)
    assert answer == "cat"
    assert instruction == INSTRUCTION
    assert messages.count("image/jpeg") == 2


@pytest.mark.slow
def test_template_gives_the_same_answer_on_a_real_model(small_config, photos, tmp_path):
    hopscope.export("direct", out=tmp_path, config=small_config)
    lm = hopscope.language_model(small_config.vlm)
    answer_question = runpy.run_path(str(tmp_path / "render.py"))["answer_question"]

    def convert_part(part):
        if part["type"] == "text":
            return TextPart(part["text"])
        return build_image_part(to_lazy_image(dspy.Image(part["image_url"]["url"])))

    def send_request(body):
        (message,) = body["messages"]
        parts = [convert_part(part) for part in message["content"]]
        return lm(Request(model=lm.model, messages=(Message.user(parts),), config=Config(max_tokens=16))).text

    image = photos / "cat.jpg"
    question = "What animal is this?"
    assert answer_question(send_request, [image], question) == hopscope.ask(image, question, config=small_config).answer
