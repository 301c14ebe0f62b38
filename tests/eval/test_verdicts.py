"""Failed and missing rows never decide a verdict or a gate, and a run reports its overlap with tuning data."""

import json

import dspy
import pytest
from scripted import build_scripted_config
from support import invoke_cli, read_jsonl, write_jsonl

import hopscope


class NumberedProgram(dspy.Module):
    """Answers the first `correct_count` questions correctly, and fails on the first `failure_count` odd ones."""

    def __init__(self, failure_count=0, correct_count=150):
        super().__init__()
        self.failure_count = failure_count
        self.correct_count = correct_count

    def forward(self, image, question):
        number = int(question.split()[-1])
        if number % 2 and number < 2 * self.failure_count:
            return dspy.Prediction(answer=" ")
        return dspy.Prediction(answer="cat" if number < self.correct_count else "dog")


@pytest.fixture
def engine(monkeypatch):
    config, engine = build_scripted_config(monkeypatch, lambda _: "cat")
    with hopscope.using(config):
        yield engine


@pytest.fixture
def data(tmp_path):
    rows = [{"question": f"Who is {number}", "answer": "cat", "parity": number % 2} for number in range(200)]
    return write_jsonl(tmp_path / "questions.jsonl", rows)


@pytest.fixture
def create_run(tmp_path, data, engine):
    def create(run_name, program):
        hopscope.evaluate(data, out=tmp_path / run_name, program=program, by="parity")
        return tmp_path / run_name

    return create


def read_summary(run):
    return json.loads((run / "summary.json").read_text())


def test_errors_are_counted_in_their_group(create_run):
    groups = read_summary(create_run("run", NumberedProgram(failure_count=25)))["by"]["parity"]
    assert {name: group["errors"] for name, group in groups.items()} == {"0": 0, "1": 25}


def test_baseline_with_many_errors_gives_no_verdict(create_run):
    baseline = create_run("baseline", NumberedProgram(failure_count=25))
    result = invoke_cli("compare", baseline, create_run("run", NumberedProgram()), "--fail-if-worse")
    assert result.exit_code == 1
    assert "No verdict" in result.stdout
    assert "better" not in result.stdout


def test_few_errors_do_not_prevent_a_clear_verdict(create_run):
    baseline = create_run("baseline", NumberedProgram(failure_count=2, correct_count=50))
    (comparison,) = hopscope.compare(baseline, create_run("run", NumberedProgram()))["comparisons"]
    assert comparison["verdict"] == "better"
    assert comparison["errors"] == [2, 0]
    assert comparison["fixed"] == 100


def test_interrupted_run_passes_no_gate(create_run, data):
    finished = create_run("finished", NumberedProgram())
    interrupted = create_run("interrupted", NumberedProgram())
    rows_file = interrupted / "predictions.jsonl"
    write_jsonl(rows_file, [row for row in read_jsonl(rows_file) if int(row["id"]) <= 6])
    assert invoke_cli("compare", finished, interrupted, "--fail-if-worse").exit_code == 1
    assert invoke_cli("compare", finished, interrupted, "--fail-under", 50).exit_code == 1
    assert invoke_cli("score", data, interrupted, "--partial", "--fail-under", 50).exit_code == 1
    assert invoke_cli("compare", finished, finished, "--fail-if-worse", "--fail-under", 75).exit_code == 0


def test_program_that_exits_fails_only_that_question(create_run):
    class ExitingProgram(NumberedProgram):
        def forward(self, image, question):
            if question.endswith(" 7"):
                raise SystemExit(3)
            return super().forward(image, question)

    rows = read_jsonl(create_run("run", ExitingProgram()) / "predictions.jsonl")
    assert [row["error"] for row in rows if row["error"]] == ["SystemExit: 3"]


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["labeled", "random-search"])
def test_search_whose_calls_fail_raises_and_keeps_the_existing_file(data, engine, tmp_path, optimizer):
    program_file = tmp_path / "tuned.json"
    hopscope.save_program("direct", program_file)
    content_before = program_file.read_text()
    generate = engine.generate

    def reject_demos(request):
        if len(request.turns) > 1:
            raise hopscope.HopscopeError("at most one turn")
        return generate(request)

    engine.generate = reject_demos
    with pytest.raises(hopscope.HopscopeError, match="at most one turn"):
        hopscope.optimize(data, optimizer=optimizer, out=program_file, budget=100)
    assert program_file.read_text() == content_before


@pytest.mark.slow
def test_run_reports_its_overlap_with_tuning_data(create_run, data, tmp_path, caplog):
    result = hopscope.optimize(data, optimizer="random-search", out=tmp_path / "tuned.json", budget=100, keep_any=True)
    hopscope.save_program(hopscope.load_program(tmp_path / "tuned.json"), tmp_path / "copy.json")
    run = create_run("run", tmp_path / "copy.json")
    tuned_count = result["split"]["train"]["n"] + result["split"]["validation"]["n"]
    assert read_summary(run)["overlap"] == {"questions": tuned_count, "on_same_images": 0}
    assert f"{tuned_count} of its 200 questions" in caplog.text
