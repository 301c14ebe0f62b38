"""Tests that question sets and generators from earlier releases still open.

Release 0.4.0 wrote `release_0_4_0/generated.json` and `expanded.json`, with SmolVLM-256M, from the other files there.
"""

import csv
import json
import re
import shutil
from pathlib import Path

import pytest
from scripted import build_scripted_config

import hopscope

RELEASE_DIRECTORY = Path(__file__).with_name("release_0_4_0")


@pytest.fixture
def release_copy(tmp_path, monkeypatch):
    directory = shutil.copytree(RELEASE_DIRECTORY, tmp_path / "release")
    monkeypatch.chdir(directory)
    return directory


def read_json(file):
    return json.loads(file.read_text())


@pytest.mark.parametrize(("name", "hop_counts"), [("generated.json", [2, 2, 2, 2]), ("expanded.json", [2, 1])])
def test_every_stored_question_is_read(name, hop_counts):
    records = read_json(RELEASE_DIRECTORY / name)
    samples = hopscope.read_questions(RELEASE_DIRECTORY / name).examples
    assert [sample.id for sample in samples] == list(records)
    assert [sample.question for sample in samples] == [record["question"] for record in records.values()]
    assert [sample.answer for sample in samples] == [record["answer"] for record in records.values()]
    assert [sample.image for sample in samples] == [f"{record['imageId']}.jpg" for record in records.values()]
    assert [sample.hops for sample in samples] == hop_counts


@pytest.mark.parametrize("name", ["generated.json", "expanded.json"])
def test_report_lists_every_stored_question(name, release_copy):
    hopscope.report(name, out="report.csv")
    with (release_copy / "report.csv").open(encoding="utf-8-sig") as file:
        questions = [row["question"] for row in csv.DictReader(file)]
    assert sorted(questions) == sorted(record["question"] for record in read_json(release_copy / name).values())


def test_generate_does_not_resume_a_run_with_other_chains(release_copy, monkeypatch):
    (release_copy / "generated.json").unlink()
    config, _ = build_scripted_config(monkeypatch, lambda _: "yes")
    with pytest.raises(hopscope.InputError, match="belongs to a different run"):
        hopscope.generate("graphs.json", hops=2, out="generated.json", per_image=4, config=config)


@pytest.mark.slow
def test_expand_rebuilds_the_set_from_its_finished_run(release_copy, small_config):
    name = "expanded.json"
    (release_copy / name).unlink()
    summary = hopscope.expand("questions.json", articles="articles.jsonl", out=name, config=small_config)
    assert summary.items() >= read_json(RELEASE_DIRECTORY / f"{name}.run/summary.json").items()
    assert read_json(release_copy / name) == read_json(RELEASE_DIRECTORY / name)
    rows_name = f"{name}.run/predictions.jsonl"
    assert (release_copy / rows_name).read_text() == (RELEASE_DIRECTORY / rows_name).read_text()


def test_demos_of_a_generator_saved_by_0_3_0_match_the_guide():
    """A demo that the guide rejects would switch the guide off."""
    saved_program = Path(__file__).parents[1] / "runtime/release_0_3_0/programs/multistepgen.json"
    for predictor in hopscope.load_program(saved_program).predictors():
        for demo in predictor.demos:
            assert re.fullmatch(predictor.guide.pattern(demo), demo["question"])
