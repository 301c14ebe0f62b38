"""Suites: the file, the gates, fresh and resumed invocations, and the result files."""

import json
from unittest.mock import Mock
from xml.etree import ElementTree

import dspy
import pytest
from PIL import Image
from servers import FakeServer, build_error, build_response, get_question
from support import invoke_cli, write_jsonl

import hopscope
from hopscope.backends.client import probing
from hopscope.eval.suite import formats
from hopscope.eval.suite.sampling import draw_sample

QUESTION_COUNT = 20
SUITE = """
[data.pets]
path = "questions.jsonl"

[programs]
direct = "direct"

[backends.served]
vlm = {{backend = "vllm", model = "fake", url = "{url}", retries = 0}}
"""
PROGRAMS = """
import dspy

class Right(dspy.Module):
    def forward(self, image, question):
        return dspy.Prediction(answer="cat")

class WrongOnHard(dspy.Module):
    def forward(self, image, question):
        return dspy.Prediction(answer="dog" if "hard" in question else "cat")

class Failing(dspy.Module):
    def forward(self, image, question):
        raise ValueError("no answer")

def is_dog(example, prediction, trace=None):
    return prediction.answer == "dog"
"""


@pytest.fixture
def server():
    with FakeServer() as fake_server:
        yield fake_server


@pytest.fixture
def write_suite(tmp_path, server):
    """Return a function that writes a suite outside the working directory, with text around it and more programs."""
    Image.new("RGB", (16, 16)).save(tmp_path / "cat.png")
    levels = ["easy", "hard"] * (QUESTION_COUNT // 2)
    rows = [
        {"image": "cat.png", "question": f"What is {level} animal {index}?", "answer": "cat", "level": level}
        for index, level in enumerate(levels)
    ]
    write_jsonl(tmp_path / "questions.jsonl", rows)
    (tmp_path / "programs.py").write_text(PROGRAMS)

    def write_file(suffix="", prefix="", programs=()):
        text = SUITE.format(url=server.url)
        if programs:
            text = text.replace('direct = "direct"', "\n".join(f'{name} = "programs.py:{name}"' for name in programs))
        file = tmp_path / "suite.toml"
        file.write_text(prefix + text + suffix)
        return file

    return write_file


def get_statuses(result, gate_name):
    return {gate["run"]: gate["status"] for gate in result["gates"] if gate["gate"] == gate_name}


def interrupt_invocation(file, out, server):
    """Take the server down after half of the questions, and bring it back once the invocation has stopped."""

    def answer_then_go_down(body):
        server.is_down = len(server.requests) >= QUESTION_COUNT // 2
        return build_response("cat")

    server.answer = answer_then_go_down
    result = hopscope.run_suite(file, out=out)
    server.is_down = False
    server.requests.clear()
    server.answer = lambda body: build_response("dog")
    return result


def test_a_new_invocation_gets_fresh_results(write_suite, server, tmp_path):
    file = write_suite('[[gates]]\nmin_accuracy = 45\n[[gates]]\nno_worse_than = "previous"')
    assert invoke_cli("run", file, "--out", tmp_path / "out").exit_code == 0
    assert ElementTree.parse(tmp_path / "out/junit.xml").find("testsuite").get("skipped") == "1"

    server.answer = lambda body: build_response("dog")
    result = invoke_cli("run", file, "--out", tmp_path / "out")
    assert result.exit_code == 1
    assert "Invocation 2 failed" in result.stdout
    assert len(server.requests) == 2 * QUESTION_COUNT
    failed_cases = ElementTree.parse(tmp_path / "out/junit.xml").findall(".//testcase[failure]")
    assert [case.get("name") for case in failed_cases] == ["at least 45", "no worse than previous"]
    assert "100.00 to 0.00 on 20 questions" in (tmp_path / "out/summary.md").read_text()


def test_a_regression_keeps_failing_against_the_last_passed_invocation(write_suite, server, tmp_path):
    file = write_suite('[[gates]]\nno_worse_than = "previous"\n[[gates]]\nno_worse_than = "last_passed"')
    hopscope.run_suite(file, out=tmp_path / "out")
    server.answer = lambda body: build_response("dog")
    hopscope.run_suite(file, out=tmp_path / "out")
    result = hopscope.run_suite(file, out=tmp_path / "out")
    assert [gate["status"] for gate in result["gates"]] == ["passed", "passed", "failed"]


def test_an_interrupted_invocation_resumes(write_suite, server, tmp_path):
    file = write_suite("[backends.served.engine]\nconcurrency = 1")
    assert not interrupt_invocation(file, tmp_path / "out", server)["passed"]
    result = hopscope.run_suite(file, out=tmp_path / "out")
    assert result["invocation"] == 1
    assert len(server.requests) == QUESTION_COUNT // 2
    assert result["rows"][0]["summary"]["accuracy"] == 50


@pytest.mark.parametrize(("resume", "expected_accuracy"), [(None, 0), (True, 50)])
def test_an_old_interrupted_invocation_resumes_only_on_request(
    write_suite, server, tmp_path, resume, expected_accuracy
):
    file = write_suite("[backends.served.engine]\nconcurrency = 1")
    interrupt_invocation(file, tmp_path / "out", server)
    history_file = tmp_path / "out/history.json"
    history = json.loads(history_file.read_text())
    history["invocations"][0]["started_at"] = "2020-01-01T00:00:00Z"
    history_file.write_text(json.dumps(history))
    result = hopscope.run_suite(file, out=tmp_path / "out", resume=resume)
    assert result["rows"][0]["summary"]["accuracy"] == expected_accuracy


def test_a_changed_suite_starts_a_new_invocation(write_suite, server, tmp_path):
    interrupt_invocation(write_suite("[backends.served.engine]\nconcurrency = 1"), tmp_path / "out", server)
    result = hopscope.run_suite(write_suite(prefix="seed = 1"), out=tmp_path / "out")
    assert result["invocation"] == 2
    assert result["rows"][0]["summary"]["accuracy"] == 0


def test_deleting_the_history_does_not_reuse_rows(write_suite, server, tmp_path):
    hopscope.run_suite(write_suite(), out=tmp_path / "out")
    (tmp_path / "out/history.json").unlink()
    hopscope.run_suite(write_suite(), out=tmp_path / "out")
    assert len(server.requests) == 2 * QUESTION_COUNT


def test_an_invalid_suite_leaves_no_earlier_result_files(write_suite, tmp_path):
    hopscope.run_suite(write_suite(), out=tmp_path / "out")
    assert invoke_cli("run", write_suite(prefix="repeat = 2"), "--out", tmp_path / "out").exit_code == 2
    assert not (tmp_path / "out/junit.xml").exists()


def test_cost_options(write_suite, server, tmp_path):
    file = write_suite()
    file.write_text(file.read_text().replace("retries = 0", "retries = 0, input_price = 1000, output_price = 1"))
    command = ("run", file, "--out", tmp_path / "out")
    assert json.loads(invoke_cli(*command, "--dry-run", "--json").stdout)["calls"] == QUESTION_COUNT
    assert not (tmp_path / "out").exists()

    assert invoke_cli(*command, "--dollars", 2).exit_code == 1
    assert 0 < len(server.requests) < QUESTION_COUNT
    assert "Invocation 1 passed" in invoke_cli(*command).stdout
    assert len(server.requests) == QUESTION_COUNT

    assert "20 cached calls" in invoke_cli(*command, "--cache").stderr


def test_gates_by_group_metric_and_baseline(write_suite, tmp_path):
    gates = """
[[gates]]
name = "each level"
min_accuracy = 50
by = "level"
[[gates]]
name = "easy"
no_worse_than = {program = "Right"}
by = "level"
groups = "easy"
[[gates]]
name = "paired"
no_worse_than = {program = "Right"}
[[gates]]
name = "dogs"
metric = "programs.py:is_dog"
no_worse_than = {program = "WrongOnHard"}
"""
    prefix = 'metrics = ["exact", "programs.py:is_dog"]\nrepeats = 2'
    result = hopscope.run_suite(write_suite(gates, prefix, ["Right", "WrongOnHard"]), out=tmp_path / "out")
    assert get_statuses(result, "each level") == {"pets/served/Right": "passed", "pets/served/WrongOnHard": "failed"}
    assert get_statuses(result, "easy") == {"pets/served/WrongOnHard": "passed"}
    assert get_statuses(result, "paired") == {"pets/served/WrongOnHard": "failed"}
    assert get_statuses(result, "dogs") == {"pets/served/Right": "failed"}
    assert result["rows"][1]["other_metrics"] == {"programs.py:is_dog": 50}
    assert result["rows"][1]["program_change"]["verdict"] == "worse"


def test_a_stored_run_as_the_baseline(write_suite, tmp_path):
    stored_run = hopscope.run_suite(write_suite(programs=["Right"]), out=tmp_path / "release")["rows"][0]["run"]
    gate = f'[[gates]]\nname = "release"\nno_worse_than = {{run = "{stored_run.removeprefix(f"{tmp_path}/")}"}}'
    result = hopscope.run_suite(write_suite(gate, programs=["Right", "WrongOnHard"]), out=tmp_path / "out")
    assert get_statuses(result, "release") == {"pets/served/Right": "passed", "pets/served/WrongOnHard": "failed"}


def test_back_ends_are_compared_and_each_is_probed_once(write_suite, tmp_path, monkeypatch):
    probe_spy = Mock(wraps=probing.probe_capabilities)
    monkeypatch.setattr(probing, "probe_capabilities", probe_spy)
    with FakeServer() as weak_server:
        weak_server.answer = lambda body: build_response("dog" if "hard" in get_question(body) else "cat")
        (tmp_path / "weak.toml").write_text(f'[vlm]\nbackend = "vllm"\nmodel = "fake"\nurl = "{weak_server.url}"')
        suffix = """
[backends.weak]
config = "weak.toml"
[data.few]
path = "questions.jsonl"
limit = 2
[[gates]]
data = "pets"
no_worse_than = {backend = "served"}
"""
        result = hopscope.run_suite(write_suite(suffix), out=tmp_path / "out")
    assert get_statuses(result, "no worse than served") == {"pets/weak/direct": "failed"}
    assert result["rows"][1]["backend_change"]["difference"] == -50
    assert result["rows"][1]["backend_change"]["comparison_count"] == 2
    assert probe_spy.call_count == 2


@pytest.mark.parametrize("limit", [2, QUESTION_COUNT])
def test_a_run_in_which_every_question_failed_never_passes(write_suite, tmp_path, limit):
    gates = '[[gates]]\nmin_accuracy = 0\nprogram = "Failing"\n[[gates]]\nno_worse_than = {program = "Failing"}'
    file = write_suite(gates, "max_errors = 100", ["Failing", "Right"])
    file.write_text(file.read_text().replace("[data.pets]", f"[data.pets]\nlimit = {limit}"))
    result = hopscope.run_suite(file, out=tmp_path / "out")
    assert [gate["status"] for gate in result["gates"]] == ["failed", "passed", "failed", "failed"]


@pytest.mark.parametrize(("max_errors", "expected_exit_code"), [(0, 1), (1, 0)])
def test_max_errors(write_suite, server, tmp_path, max_errors, expected_exit_code):
    server.answer = lambda body: build_error(400, "bad") if " 19?" in get_question(body) else build_response("cat")
    file = write_suite(prefix=f"max_errors = {max_errors}")
    assert invoke_cli("run", file, "--out", tmp_path / "out").exit_code == expected_exit_code


@pytest.mark.parametrize(
    ("prefix", "suffix", "expected_message"),
    [
        ("repeat = 2", "", r"line 1, repeat: unknown setting 'repeat': did you mean repeats\?"),
        ('metrics = [\n"exact",\n"normalised",\n]', "", r"line 1, metrics: .*did you mean normalized\?"),
        ("", "[[gates]]\nmin_acuracy = 4", r"line 11, gates\[0\].min_acuracy: .*did you mean min_accuracy\?"),
        ("", '[[gates]]\nmin_accuracy = 4\ndata = "pet"', r"line 12, gates\[0\].data: .*did you mean pets\?"),
        ("", '[[gates]]\nno_worse_than = "previus"', r"line 11, gates\[0\].no_worse_than: .*did you mean previous\?"),
        ("", '[[gates]]\nno_worse_than = {backend = "serve"}', r"no_worse_than.backend: .*did you mean served\?"),
        ("", '[[gates]]\nno_worse_than = {run = "missing"}', r"no_worse_than.run: .*does not exist"),
        ("", '[[gates]]\nno_worse_than = {program = "direct"}', "would check nothing"),
        ("", '[[gates]]\nmin_accuracy = 4\nby = "levl"', r"line 12, gates\[0\].by: .*there are: level"),
        ("", '[[gates]]\nmin_accuracy = 4\nby = "hops"', "has no hop counts"),
        ("", '[[gates]]\nmin_accuracy = 4\nby = "level"\ngroups = "hardd"', r"did you mean hard\?"),
        ("", "[[gates]]", "exactly one of"),
        ("", '[backends.b]\nvlm.modle = "x"', r"line 11, backends.b.vlm.modle: .*did you mean model\?"),
        ("", '[backends.b]\npreset = "cpuu"', r"line 10, backends.b: .*did you mean cpu\?"),
        ("", "[backends.Served]", "different names"),
        ("", '[programs.b]\nprogram = "apcott"', r"line 10, programs.b: .*did you mean apcot\?"),
        ("", '[data.b]\npath = "missing.csv"', r"line 10, data.b: .*missing.csv"),
        ("", "[data", "is not valid TOML"),
    ],
)
def test_a_typo_is_located_before_any_request(write_suite, server, tmp_path, prefix, suffix, expected_message):
    with pytest.raises(hopscope.InputError, match=expected_message):
        hopscope.run_suite(write_suite(suffix, prefix), out=tmp_path / "out")
    assert server.authorization_headers == set()


def test_a_server_that_is_down_stops_only_its_own_runs(write_suite, server, tmp_path):
    server.is_down = True
    with FakeServer() as other_server:
        suffix = f'[backends.other.vlm]\nbackend = "vllm"\nmodel = "fake"\nurl = "{other_server.url}"'
        result = hopscope.run_suite(write_suite(suffix), out=tmp_path / "out")
    assert get_statuses(result, "completes") == {"pets/served/direct": "failed", "pets/other/direct": "passed"}
    assert "does not answer" in (tmp_path / "out/junit.xml").read_text()


def test_users_text_stays_text(write_suite, tmp_path):
    result = hopscope.run_suite(write_suite(), out=tmp_path / "out")
    text = "a|b `c` <b>@team\x1b[31m\x00\uffff\n# d"
    result["rows"][0]["program"] = text
    result["gates"][0] |= {"status": "failed", "message": text}
    assert "| `` a\\|b `c` <b>@team # d `` |" in formats.render_markdown(result)
    assert ElementTree.fromstring(formats.render_junit(result)).find(".//failure").text == "a|b `c` <b>@team\n# d"


@pytest.fixture
def write_sampled_suite(write_suite, tmp_path):
    """Return a function that writes a suite with more keys for its data set, whose questions may have gold paths."""

    def write_file(keys, has_paths=False):
        rows = [json.loads(line) for line in (tmp_path / "questions.jsonl").read_text().splitlines()]
        paths = [{"path": [["cat", "on", "mat"]] if index < 4 else []} for index in range(len(rows))]
        if has_paths:
            write_jsonl(tmp_path / "questions.jsonl", [row | path for row, path in zip(rows, paths, strict=True)])
        file = write_suite(programs=["Right", "WrongOnHard"])
        file.write_text(
            file.read_text().replace('path = "questions.jsonl"', f'path = "$SUITE_DATA/questions.jsonl"\n{keys}')
        )
        return file

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUITE_DATA", str(tmp_path))
        yield write_file


def test_stratified_sample_gives_a_table_by_hops(write_sampled_suite, tmp_path):
    result = hopscope.run_suite(write_sampled_suite("sample_per_hop = 4", has_paths=True), out=tmp_path / "out")
    assert {hops: group["n"] for hops, group in result["rows"][0]["summary"]["by_hops"].items()} == {"0": 4, "1": 4}
    assert "| `pets` | `served` | `WrongOnHard` | 1 | 4 | 50.00 | -50.00 (" in (tmp_path / "out/summary.md").read_text()


def test_stratified_sample_needs_hop_counts(write_sampled_suite, tmp_path):
    with pytest.raises(hopscope.InputError, match=r"line 2, data\.pets: .*has no hop counts"):
        hopscope.run_suite(write_sampled_suite("sample_per_hop = 4"), out=tmp_path / "out")


def test_larger_sample_contains_the_smaller_one_of_its_seed(write_suite, tmp_path):
    dataset = hopscope.read_questions(tmp_path / "questions.jsonl")
    small, large, reseeded = (
        {sample.id for sample in draw_sample(dataset, size, seed).examples} for size, seed in [(5, 0), (9, 0), (5, 1)]
    )
    assert small < large
    assert small != reseeded


def test_analysis_gives_the_runs_their_hop_counts(write_sampled_suite, tmp_path, monkeypatch):
    monkeypatch.setattr(hopscope.KtPrompt, "forward", lambda *_, **__: dspy.Prediction(path=[("cat", "on", "mat")]))
    result = hopscope.run_suite(write_sampled_suite('sample = 3\nanalyze = "ktprompt"'), out=tmp_path / "out")
    assert result["rows"][1]["program_change"]["by_hops"]["1"]["n"] == 3
    assert "| `pets` | ktprompt | 3 | 1: 100.0 |" in (tmp_path / "out/summary.md").read_text()


def test_stopped_analysis_fails_the_runs_of_its_data_set(write_sampled_suite, tmp_path):
    result = hopscope.run_suite(write_sampled_suite('analyze = "program"'), out=tmp_path / "out")
    assert not result["passed"]
    assert "its analysis stopped" in result["rows"][0]["error"]
