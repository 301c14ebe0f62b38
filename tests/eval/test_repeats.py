"""Repeats and seeds, the readers of a repeated run, and verdicts across several runs and groups."""

import json
import random
from datetime import UTC, datetime, timedelta
from functools import partial

import dspy
import pytest
from scripted import build_scripted_config
from servers import FakeServer, build_response, list_server_overrides
from support import invoke_cli, read_jsonl, write_jsonl

import hopscope
from hopscope.errors import InputError, RunDirectoryError
from hopscope.eval.repeat_summary import score_majority_vote
from hopscope.eval.statistics import estimate_paired_change
from hopscope.runtime.repeats import list_repeat_directories
from hopscope.ui.report.ranking import build_ranking
from hopscope.ui.report.sources import load_sources

QUESTION_COUNT = 12


class VotingProgram(dspy.Module):
    def __init__(self, **options):
        super().__init__()
        self.predict = dspy.Predict("image: dspy.Image, question -> answer", **options)

    def forward(self, image, question):
        votes = [self.predict(image=image, question=question).answer for _ in range(5)]
        return dspy.Prediction(answer=max(votes, key=votes.count))


class ThresholdProgram(dspy.Module):
    """Answers the first `correct_count` questions correctly, and the others with `other_answer`."""

    def __init__(self, correct_count, other_answer="dog"):
        super().__init__()
        self.correct_count = correct_count
        self.other_answer = other_answer

    def forward(self, image, question):
        return dspy.Prediction(answer="cat" if int(question.split()[-1]) < self.correct_count else self.other_answer)


@pytest.fixture
def data(tmp_path, photos):
    rows = [
        {"image": str(photos / "cat.jpg"), "question": f"Who is {index}", "answer": "cat", "parity": index % 2}
        for index in range(QUESTION_COUNT)
    ]
    return write_jsonl(tmp_path / "questions.jsonl", rows)


@pytest.fixture
def server():
    with FakeServer() as server:
        server.answer = lambda body: build_response(random.Random(body.get("seed", 0)).choice(["cat", "dog"]))
        yield server


@pytest.fixture
def evaluate(data, server, tmp_path):
    def run_evaluation(name="run", overrides=("vlm.temperature=0.7",), **options):
        overrides = list_server_overrides(server, "engine.response_cache_mb=0", "vlm.image_size=32", *overrides)
        return hopscope.evaluate(data, out=tmp_path / name, config=hopscope.load_config(None, overrides), **options)

    return run_evaluation


@pytest.fixture
def evaluate_scripted(data, monkeypatch):
    config, _ = build_scripted_config(monkeypatch, lambda _: "cat")
    return partial(hopscope.evaluate, data, config=config)


def pop_seeds(server):
    seeds = sorted(body["seed"] for body in server.requests)
    server.requests.clear()
    return seeds


def test_seed_reproduces_independent_samples(evaluate, server):
    summary = evaluate("first", repeats=2, seed=1)
    assert {body["temperature"] for body in server.requests} == {0.7}
    seeds = pop_seeds(server)
    assert len(set(seeds)) == 2 * QUESTION_COUNT
    assert evaluate("second", repeats=2, seed=1)["repeats"] == summary["repeats"]
    assert pop_seeds(server) == seeds
    evaluate("third", repeats=2, seed=2)
    assert set(pop_seeds(server)).isdisjoint(seeds)


@pytest.mark.parametrize(("options", "overrides"), [({"temperature": 0.7}, []), ({}, ["vlm.temperature=0.7"])])
def test_calls_of_one_program_are_independent(evaluate, server, options, overrides):
    evaluate(program=VotingProgram(**options), overrides=overrides, limit=1)
    assert len(set(pop_seeds(server))) == 5


@pytest.mark.slow
def test_summary_score_compare_and_report_agree_on_a_repeated_run(evaluate, data, tmp_path):
    summary = evaluate(repeats=3)
    run = tmp_path / "run"
    rows_by_repeat = [read_jsonl(directory / "predictions.jsonl") for directory in list_repeat_directories(run)]
    scores = [[row["score"] for row in sorted(rows, key=lambda row: row["id"])] for rows in rows_by_repeat]
    correct_counts = [sum(question_scores) for question_scores in zip(*scores, strict=True)]
    scale = 100 / QUESTION_COUNT
    assert summary["n"] == QUESTION_COUNT
    assert summary["usage"]["calls"] == 3 * QUESTION_COUNT
    assert summary["accuracy"] == pytest.approx(scale * sum(correct_counts) / 3)
    assert summary["repeats"]["accuracies"] == pytest.approx([scale * sum(repeat) for repeat in scores])
    assert summary["repeats"]["majority_accuracy"] == pytest.approx(scale * sum(count > 1 for count in correct_counts))
    assert summary["repeats"]["pass_at_k"] == pytest.approx(scale * sum(count > 0 for count in correct_counts))
    assert hopscope.score(data, run)["repeats"] == summary["repeats"]
    assert hopscope.score(data, run, metric="exact")["accuracy"] == pytest.approx(summary["accuracy"])
    evaluate("single", metric="exact")
    (comparison,) = hopscope.compare(tmp_path / "single", run)["comparisons"]
    assert comparison["after"] == pytest.approx(summary["accuracy"])
    hopscope.report(run, out=tmp_path / "report.md")
    assert f"{summary['accuracy']:.2f}" in (tmp_path / "report.md").read_text()


@pytest.mark.slow
def test_resuming_runs_only_the_missing_samples(evaluate, server, tmp_path):
    expected = evaluate("whole", repeats=3, by="parity")
    evaluate(repeats=2)
    rows_file = tmp_path / "run/repeats/2/predictions.jsonl"
    write_jsonl(rows_file, read_jsonl(rows_file)[:-4])
    (comparison,) = hopscope.compare(tmp_path / "whole", tmp_path / "run")["comparisons"]
    assert comparison["unfinished"] == [0, 4]
    server.requests.clear()
    assert evaluate(repeats=3)["repeats"] == expected["repeats"]
    assert evaluate(repeats=3, by="parity") == expected
    assert len(server.requests) == QUESTION_COUNT + 4


def test_repeat_without_rows_is_scored_as_missing(evaluate, data, tmp_path):
    first_accuracy = evaluate(repeats=2)["repeats"]["accuracies"][0]
    (tmp_path / "run/repeats/2/predictions.jsonl").write_text("")
    assert hopscope.score(data, tmp_path / "run")["errors"] == QUESTION_COUNT
    summary = hopscope.score(data, tmp_path / "run", partial=True)
    assert summary["accuracy"] == first_accuracy
    assert summary["unfinished"] == QUESTION_COUNT


@pytest.mark.parametrize("options", [{"repeats": 1}, {"repeats": 2, "seed": 1}, {"repeats": 2, "overrides": []}])
def test_other_sampling_settings_are_a_different_run(evaluate, options):
    evaluate(repeats=2, limit=1)
    with pytest.raises(RunDirectoryError, match="different run"):
        evaluate(limit=1, **options)


def test_greedy_repeats_warn(evaluate, caplog):
    assert evaluate(repeats=2, limit=2, overrides=[])["repeats"]["standard_deviation"] == 0
    assert "set vlm.temperature" in caplog.text


def test_manifest_records_the_start_duration_and_latency(evaluate, tmp_path):
    evaluate(limit=3)
    manifest = json.loads((tmp_path / "run/run.json").read_text())
    assert timedelta(0) <= datetime.now(UTC) - datetime.fromisoformat(manifest["started_at"]) < timedelta(minutes=5)
    assert 0 < manifest["latency_seconds"]["p50"] <= manifest["latency_seconds"]["p99"] <= manifest["duration_seconds"]


@pytest.mark.parametrize(
    ("answers", "expected"), [(["Cat.", "dog", "cat"], 1), (["cat", "dog"], 0.5), ([None, None, "cat"], 1), ([None], 0)]
)
def test_majority_vote(answers, expected):
    results = [{"answer": answer, "score": float(answer not in ("dog", None))} for answer in answers]
    assert score_majority_vote(results) == expected


def test_one_failed_repeat_leaves_only_its_share_of_a_score_unknown():
    pairs = [(index, 0.75, 0.25) for index in range(30)]
    assert estimate_paired_change(pairs, failed_shares=[(0, 0.25)] * 30)["verdict"] == "worse"
    assert estimate_paired_change(pairs, failed_shares=[(0, 0.75)] * 30)["verdict"] is None


def test_verdicts_are_corrected_for_runs_and_groups(evaluate_scripted, tmp_path):
    runs = [tmp_path / str(index) for index in range(5)]
    for run, correct_count in zip(runs, [0, 6, 0, 0, 0], strict=True):
        evaluate_scripted(out=run, program=ThresholdProgram(correct_count))
    (alone,) = hopscope.compare(*runs[:2], by="parity")["comparisons"]
    assert alone["verdict"] == "better"
    assert alone["by"]["parity"]["0"]["comparison_count"] == 3
    assert hopscope.compare(*runs)["comparisons"][0]["verdict"] == "within noise"
    ranking = build_ranking(load_sources(runs, image_directory=None, is_html=False))
    assert ranking["changes"]["0"]["1"]["verdict"] == "within noise"


@pytest.mark.parametrize("gate", [["--fail-if-worse"], ["--fail-under", "0"]])
@pytest.mark.parametrize("limit", [1, QUESTION_COUNT])
def test_run_in_which_every_question_failed_passes_no_gate(evaluate_scripted, tmp_path, gate, limit):
    evaluate_scripted(out=tmp_path / "good", program=ThresholdProgram(6), limit=limit)
    evaluate_scripted(out=tmp_path / "failed", program=ThresholdProgram(0, other_answer=" "), limit=limit)
    assert invoke_cli("compare", tmp_path / "good", tmp_path / "failed", *gate).exit_code == 1


def test_partial_analysis_is_refused(data, tmp_path):
    analysis = tmp_path / "analysis"
    analysis.mkdir()
    manifest = {"format_version": 2, "command": "analyze", "data": {"questions": QUESTION_COUNT}}
    (analysis / "run.json").write_text(json.dumps(manifest))
    row = {"id": "1", "question": "Who is 0", "hops": 1, "type": None, "error": None}
    write_jsonl(analysis / "predictions.jsonl", [row])
    with pytest.raises(InputError, match="lacks 11 of the 12 questions"):
        hopscope.score(data, [{"id": 1, "prediction": "cat"}], analysis=analysis)


@pytest.mark.slow
def test_seed_reproduces_the_samples_of_a_real_model(photos, small_config, tmp_path):
    data = [{"image": "coffee.jpg", "question": "Name a country.", "answer": "italy"}]
    config = hopscope.load_config(
        None,
        [
            f"vlm.model={small_config.vlm.model}",
            "vlm.image_size=512",
            "vlm.temperature=1.2",
            "engine.response_cache_mb=0",
        ],
    )

    def sample_answers(name, seed):
        summary = hopscope.evaluate(data, out=tmp_path / name, images=photos, config=config, repeats=4, seed=seed)
        return [result["answer"] for result in summary.rows[0]["repeats"]]

    answers = sample_answers("first", seed=0)
    assert len(set(answers)) > 1
    assert sample_answers("second", seed=0) == answers
    assert sample_answers("third", seed=1) != answers
