"""Files that earlier releases wrote still open, and their runs are never rescored or continued silently.

Releases 0.3.0 and 0.4.0 wrote `release_0_3_0` and `release_0_4_0`, with SmolVLM-256M. The only edit is that `images` in
each `run.json` was made relative.
"""

import json
import shutil
from pathlib import Path

import pytest
from support import SMALL_VLM, read_jsonl, write_jsonl

import hopscope
from hopscope.runtime.program_identity import describe_program
from hopscope.runtime.program_spec import get_predictors

STORED_REVISION = "d039ab0d4b9311b617e8ffec1d06c8464364aeb3"
PROGRAMS_0_3_0 = ["apcot", "best", "cot", "expand", "ktprompt", "multistepgen"]
PROGRAMS_0_4_0 = [*PROGRAMS_0_3_0, "checker", "direct", "judge", "path_finder", "tuned"]


@pytest.fixture
def release_0_3_0(tmp_path):
    return shutil.copytree(Path(__file__).with_name("release_0_3_0"), tmp_path / "release_0_3_0")


@pytest.fixture
def release_0_4_0(tmp_path):
    return shutil.copytree(Path(__file__).with_name("release_0_4_0"), tmp_path / "release_0_4_0")


def build_stored_config(*overrides):
    """Return the config with which the stored runs were made. No test here loads the model's weights."""
    model = [f"vlm.model={SMALL_VLM}", f"vlm.revision={STORED_REVISION}", "vlm.dtype=float32", "vlm.device=cpu"]
    return hopscope.load_config(overrides=[*model, *overrides])


def evaluate_again(release, run_name, *overrides, **options):
    config = build_stored_config(*overrides)
    return hopscope.evaluate(release / "questions.csv", out=release / "runs" / run_name, config=config, **options)


def read_json(file):
    return json.loads(file.read_text())


def read_run_files(directory):
    return {file.name: file.read_bytes() for file in directory.iterdir() if file.name != ".lock"}


def save_again(file):
    copy = file.with_name("copy.json")
    hopscope.save_program(file, copy)
    return json.loads(copy.read_text().replace("copy.images", f"{file.stem}.images"))


@pytest.mark.parametrize("name", PROGRAMS_0_3_0)
def test_program_of_0_3_0_keeps_its_prompts_and_demos(release_0_3_0, name):
    file = release_0_3_0 / f"programs/{name}.json"
    saved = save_again(file)
    assert saved["format_version"] == 2
    for predictor_name, stored_state in read_json(file)["predictors"].items():
        state = saved["predictors"][predictor_name]
        assert state["instructions"] == stored_state["instructions"]
        assert state["demos"] == stored_state["demos"]
        assert stored_state.get("nearest", {}).items() <= state.get("nearest", {}).items()


@pytest.mark.parametrize("name", PROGRAMS_0_4_0)
def test_program_of_0_4_0_round_trips(release_0_4_0, name):
    file = release_0_4_0 / f"programs/{name}.json"
    stored = read_json(file)
    if name == "judge":  # metrics no longer use guides
        del stored["predictors"]["predict"]["guide"]
    assert save_again(file) == stored


def test_stored_class_names_still_describe_the_same_program(release_0_4_0):
    program = hopscope.load_program(release_0_4_0 / "programs/path_finder.json")
    assert describe_program(program) == read_json(release_0_4_0 / "runs/analysis/run.json")["program"]


def test_user_program_has_the_identity_that_0_4_0_stored(release_0_4_0):
    program = hopscope.load_program(f"{release_0_4_0}/custom_program.py:FixedAnswer")
    assert describe_program(program) == read_json(release_0_4_0 / "runs/custom/run.json")["program"]


def test_file_from_dspy_save_loads(release_0_3_0):
    (predictor,) = get_predictors(hopscope.load_program(release_0_3_0 / "programs/expand_by_dspy.json")).values()
    assert predictor.signature.fields["complex_question"].json_schema_extra["prefix"] == "Complex Question:"
    assert len(predictor.demos) == 5


@pytest.mark.parametrize(
    ("release_name", "run_names", "question_count"),
    [("release_0_3_0", ["direct", "apcot", "best"], 2), ("release_0_4_0", ["direct", "ktprompt"], 3)],
)
def test_score_and_compare_report_the_stored_scores(request, release_name, run_names, question_count):
    release = request.getfixturevalue(release_name)
    runs = [release / "runs" / name for name in run_names]
    stored_accuracies = [read_json(run / "summary.json")["accuracy"] for run in runs]
    assert [hopscope.score(release / "questions.csv", run)["accuracy"] for run in runs] == stored_accuracies
    comparisons = hopscope.compare(*runs)["comparisons"]
    assert [comparison["after"] for comparison in comparisons] == stored_accuracies[1:]
    assert {comparison["n"] for comparison in comparisons} == {question_count}


@pytest.mark.parametrize("release_name", ["release_0_3_0", "release_0_4_0"])
def test_analysis_opens(request, release_name):
    analysis = request.getfixturevalue(release_name) / "runs/analysis"
    assert hopscope.compare(analysis, analysis)["comparisons"][0]["same_hops"] == 100


def test_report_reads_runs_and_generated_set_of_0_3_0(release_0_3_0):
    sources = [*sorted((release_0_3_0 / "runs").iterdir()), release_0_3_0 / "written.json"]
    assert hopscope.report(*sources, out=release_0_3_0 / "page.html", images=release_0_3_0)["questions"] == 3


def test_report_reads_runs_of_0_4_0(release_0_4_0):
    runs = [release_0_4_0 / "runs" / name for name in ("direct", "ktprompt", "custom")]
    assert hopscope.report(*runs, out=release_0_4_0 / "page.html", images=release_0_4_0)["questions"] == 3


def test_run_of_0_3_0_keeps_its_metric_unless_another_is_named(release_0_3_0):
    data = release_0_3_0 / "questions.csv"
    data.write_text(data.read_text().replace(",red\n", ",The red!\n"))
    assert hopscope.score(data, release_0_3_0 / "runs/direct")["accuracy"] == 50
    assert hopscope.score(data, release_0_3_0 / "runs/direct", metric="normalized")["accuracy"] == 100


def test_compare_shows_that_a_run_has_another_prompt_version(release_0_4_0):
    baseline = release_0_4_0 / "runs/direct"
    run = shutil.copytree(baseline, release_0_4_0 / "runs/current")
    (run / "run.json").write_text(json.dumps(read_json(run / "run.json") | {"prompt_version": 2}))
    removed_line, _ = hopscope.compare(baseline, run)["comparisons"][0]["diff"]
    assert removed_line == "- prompts, image sizes and answer extraction: version 1 (hopscope 0.4.0)"


@pytest.mark.slow
def test_finished_run_of_0_4_0_is_returned_unchanged(release_0_4_0, caplog):
    directory = release_0_4_0 / "runs/direct"
    rows = read_jsonl(directory / "predictions.jsonl")
    write_jsonl(directory / "predictions.jsonl", [row | {"score": 0.25} for row in rows])  # no metric would give this
    files_before = read_run_files(directory)
    summary = evaluate_again(release_0_4_0, "direct", by="topic")
    assert summary["accuracy"] == read_json(directory / "summary.json")["accuracy"]
    assert summary["by"]["topic"]["cold"]["accuracy"] == 25
    assert read_run_files(directory) == files_before
    assert "holds the results of hopscope 0.4.0" in caplog.text


@pytest.mark.slow
def test_failed_rows_and_user_metric_of_0_4_0_are_kept_until_a_metric_is_named(release_0_4_0):
    program = f"{release_0_4_0}/custom_program.py:FixedAnswer"
    files_before = read_run_files(release_0_4_0 / "runs/custom")
    assert evaluate_again(release_0_4_0, "custom", program=program)["correct"] == 2
    assert read_run_files(release_0_4_0 / "runs/custom") == files_before

    assert evaluate_again(release_0_4_0, "custom", program=program, metric="contains")["correct"] == 1
    rows = read_jsonl(release_0_4_0 / "runs/custom/predictions.jsonl")
    assert {row["id"]: row["error"] for row in rows} == {"1": None, "2": None, "3": "ValueError: no jar"}
    assert evaluate_again(release_0_4_0, "custom", program=program)["metric"] == "contains"


@pytest.mark.slow
def test_finished_analysis_of_0_4_0_is_returned_unchanged(release_0_4_0):
    directory = release_0_4_0 / "runs/analysis"
    files_before = read_run_files(directory)
    summary = hopscope.analyze(
        release_0_4_0 / "gold_paths.jsonl",
        paths="ktprompt",
        state=release_0_4_0 / "programs/path_finder.json",
        out=directory,
        config=build_stored_config(),
    )
    assert summary == json.loads(files_before["summary.json"])
    assert read_run_files(directory) == files_before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release_name", "overrides", "message"),
    [
        ("release_0_3_0", [], "different run, of hopscope 0.3.0"),
        ("release_0_4_0", [], "unfinished run of hopscope 0.4.0"),
        ("release_0_4_0", ["vlm.image_size=512"], "unfinished run of hopscope 0.4.0"),
    ],
)
def test_unfinished_run_of_an_earlier_release_is_not_continued(request, release_name, overrides, message):
    release = request.getfixturevalue(release_name)
    rows_file = release / "runs/direct/predictions.jsonl"
    write_jsonl(rows_file, read_jsonl(rows_file)[:1])
    files_before = read_run_files(rows_file.parent)
    with pytest.raises(hopscope.InputError, match=message):
        evaluate_again(release, "direct", *overrides)
    assert read_run_files(rows_file.parent) == files_before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("program", "overrides", "message"),
    [
        ("cot", [], "program.program was 'direct'"),
        ("direct", ["vlm.image_size=1024"], "image_size was 512"),
        ("direct", ["vlm.system_prompt=Be brief."], "system_prompt was None"),
    ],
)
def test_finished_run_of_0_4_0_does_not_answer_for_another_setup(release_0_4_0, program, overrides, message):
    with pytest.raises(hopscope.InputError, match=message):
        evaluate_again(release_0_4_0, "direct", *overrides, program=program)
