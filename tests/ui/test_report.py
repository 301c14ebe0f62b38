"""What a report contains: its ranking, groups, diffs and labels, and its CSV and Markdown tables."""

import csv
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from report_sources import evaluate_constant
from support import invoke_cli, write_json

import hopscope
from hopscope.eval.program_diff import diff_backends, diff_programs
from hopscope.ui.report.groups import assign_groups
from hopscope.ui.report.ranking import build_ranking
from hopscope.ui.report.sources import load_sources
from hopscope.ui.report.tables import _escape_formula
from hopscope.ui.report.word_diff import build_diff_view


def rank_sources(*runs):
    content = load_sources(runs, None, is_html=False)
    assign_groups(content.questions)
    return build_ranking(content)


def describe_instruction(text):
    return {"program": "direct", "predictors": {"predict": {"instructions": text}}}


def write_analysis(directory, run_directory, row_count):
    """Write an analysis that gives 5 hops to the first `row_count` questions of a run."""
    shutil.copytree(run_directory, directory)
    write_json(directory / "run.json", json.loads((directory / "run.json").read_text()) | {"command": "analyze"})
    rows_file = directory / "predictions.jsonl"
    rows = [json.loads(line) | {"hops": 5} for line in rows_file.read_text().splitlines()[:row_count]]
    rows_file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return directory


def test_best_tag_needs_a_significant_lead(run_pair, tmp_path):
    evaluate_constant(run_pair[0].with_name("questions.json"), "c", tmp_path / "c")
    assert rank_sources(*run_pair)["best"] == "b"
    assert rank_sources(run_pair[1], tmp_path / "c")["best"] is None  # 33 against 24 correct answers


def test_group_verdicts_equal_those_of_compare(run_pair):
    groups = rank_sources(*run_pair)["changes"]["a"]["b"]["groups"]
    (by_hops,) = hopscope.compare(*run_pair)["comparisons"]
    (by_topic,) = hopscope.compare(*run_pair, by=["topic"])["comparisons"]
    assert groups["hops"]["1-hop"]["interval"] == by_hops["by_hops"]["1"]["interval"]
    assert groups["topic"]["x"]["interval"] == by_topic["by"]["topic"]["x"]["interval"]


def test_partial_analysis_leaves_the_gold_hops(run_pair, tmp_path):
    content = load_sources([run_pair[0], write_analysis(tmp_path / "hops", run_pair[0], 14)], None, is_html=False)
    assert {question["hops"] for question in content.questions} == {1, 2}
    assert content.notes == [
        "The analysis hops is unfinished: 46 questions are still to run.",
        "Hops are the runs' own, since the analysis hops lacks 46 of the 60 questions.",
    ]


def test_complete_analysis_replaces_the_gold_hops(run_pair, tmp_path):
    content = load_sources([write_analysis(tmp_path / "hops", run_pair[0], 60), run_pair[0]], None, is_html=False)
    assert {question["hops"] for question in content.questions} == {5}


def test_edit_at_the_end_of_a_long_instruction_is_shown():
    start = "Look at the image. " * 20
    lines = diff_programs(describe_instruction(start + "Be brief."), describe_instruction(start + "Be exact."))
    (entry,) = build_diff_view(lines)
    assert entry["segments"][1:] == [("removed", "brief"), ("added", "exact"), ("equal", '."')]


def test_cleared_instruction_is_shown_as_empty():
    cleared = hopscope.Direct().predict.signature.with_instructions("").instructions
    lines = diff_programs(describe_instruction("Be brief."), describe_instruction(cleared))
    assert lines[1] == '+ predict.instructions: ""'


def test_back_end_diff_has_the_settings_that_change_answers():
    before, after = (
        {"models": {"vlm": {}}, "config": {"vlm": {"model": model, "timeout": timeout}}}
        for model, timeout in (("small", 1), ("large", 2))
    )
    assert diff_backends(before, after) == ['- vlm.model: "small"', '+ vlm.model: "large"']


@given(st.text("ab :.\n"), st.text("ab :.\n"))
def test_word_diff_reconstructs_both_values(before, after):
    (entry,) = build_diff_view([f"- label: {before}", f"+ label: {after}"])
    assert "".join(text for operation, text in entry["segments"] if operation != "added") == before
    assert "".join(text for operation, text in entry["segments"] if operation != "removed") == after


def test_csv_escapes_formulas(formula_run, tmp_path):
    assert invoke_cli("report", formula_run, "--out", tmp_path / "report.csv").exit_code == 0
    with (tmp_path / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        last_row = list(csv.DictReader(file))[-1]
    assert last_row["gold"] == "'=1+1"
    assert last_row["a|b answer"] == "'=1+1"
    assert last_row["a|b score"] == "1.0"


def test_formula_after_many_line_breaks_is_escaped():
    assert _escape_formula("a;b" + "\n" * 80_000 + "=1") == "a;b" + "\n'" * 80_000 + "=1"


def test_markdown_escapes_run_names(formula_run, tmp_path):
    assert invoke_cli("report", formula_run, "--out", tmp_path / "report.md").exit_code == 0
    assert (tmp_path / "report.md").read_text().splitlines()[2].startswith(r"| a\|b | 33.33 (")


def test_oversized_page_is_refused_before_reading_rows(tmp_path):
    with (tmp_path / "predictions.jsonl").open("wb") as rows_file:
        rows_file.truncate(401 * 2**20)
    with pytest.raises(hopscope.InputError, match="at most 400 MB"):
        hopscope.report(tmp_path, out=tmp_path / "report.html")
