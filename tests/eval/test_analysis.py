"""Finding reasoning paths with `analyze`, using them as labels, and comparing two analyses."""

import json

import pytest
from support import build_gqa_record, invoke_cli, read_jsonl, write_json, write_jsonl

import hopscope

GQA_RECORDS = {
    "1": build_gqa_record("What color is the cat?", "brown", steps=("select: cat (1)", "query: color")),
    "2": build_gqa_record(
        "What is on the saucer?", "cup", "coffee", ("select: saucer (1)", "relate: _,on,s (2)", "query: name")
    ),
    "3": build_gqa_record("Is the cat on a bicycle?", "no", steps=("select: cat (1)", "verify rel: bicycle,on,o (-)")),
}
GOLD_ROWS = [
    {"question": "Who threw the ball?", "answer": "boy", "path": [["boy", "throws", "ball"]]},
    {"question": "Is the sky blue?", "answer": "no", "path": []},
    {"question": "What is on the shelf?", "answer": "jar", "caption": "Secret.", "path": [["jar", "under", "shelf"]]},
    {"question": "What is in the jar?", "answer": "jam", "hops": 2},
    {"caption": "a yak pulling a sled", "triplets": [["yak", "pull", "sled"]]},
]


@pytest.fixture
def gqa_file(tmp_path):
    return write_json(tmp_path / "questions.json", GQA_RECORDS)


def read_rows_by_id(directory):
    return {row["id"]: row for row in read_jsonl(directory / "predictions.jsonl")}


def build_table_rows():
    return [
        {"id": sample_id, "image": "cat.jpg", "question": record["question"], "answer": "no"}
        for sample_id, record in GQA_RECORDS.items()
    ]


def test_invalid_gqa_program_fails_only_its_question(tmp_path, caplog):
    invalid_record = build_gqa_record("Eh?", "no", steps=("select: a (1)", "warp: b"))
    data = write_json(tmp_path / "questions.json", GQA_RECORDS | {"4": invalid_record})
    for _ in range(2):  # the second call resumes
        summary = hopscope.analyze(data, paths="program", out=tmp_path / "run")
        assert summary["errors"] == 1
        assert {hops: share["n"] for hops, share in summary["hops"].items()} == {"0": 1, "1": 2}
        assert len(read_jsonl(tmp_path / "run/predictions.jsonl")) == 4
    assert read_rows_by_id(tmp_path / "run")["4"]["hops"] is None
    assert "question 4" in caplog.text


def test_analysis_of_other_questions_is_refused_as_labels(gqa_file, tmp_path):
    hopscope.analyze(gqa_file, paths="program", out=tmp_path / "run")
    rows = build_table_rows()
    rows[0]["question"] = "Something else?"
    with pytest.raises(hopscope.InputError, match="question 1 is not the one"):
        hopscope.score(rows, [{"id": "1", "prediction": "no"}], analysis=tmp_path / "run")


def test_demo_file_with_an_analyzed_question_is_refused(gqa_file, tmp_path):
    with pytest.raises(hopscope.InputError, match="holds question 1"):
        hopscope.analyze(gqa_file, paths="ktprompt", demos=gqa_file, out=tmp_path / "run")


def test_analyses_without_gold_give_no_verdict(gqa_file, tmp_path):
    hopscope.analyze(gqa_file, paths="program", out=tmp_path / "run")
    rows_file = tmp_path / "run/predictions.jsonl"
    write_jsonl(rows_file, [row | {"gold_path": None, "gold_hops": None} for row in read_jsonl(rows_file)])
    result = invoke_cli("compare", tmp_path / "run", tmp_path / "run", "--fail-if-worse")
    assert result.exit_code == 1
    assert "no gold" in result.stdout


@pytest.mark.slow
def test_ktprompt_finds_types_that_label_other_runs(gqa_file, photos, tmp_path):
    config = hopscope.load_config(overrides=["vlm.image_size=512"])
    summary = hopscope.analyze(gqa_file, paths="ktprompt", images=photos, out=tmp_path / "run", config=config)
    assert summary["used_gold_answer"]
    assert summary["hop_accuracy"]["accuracy"] == 100
    assert summary["strict_match"]["without_0_hop"]["accuracy"] == 100
    rows = read_rows_by_id(tmp_path / "run")
    assert [rows[sample_id]["type"] for sample_id in "123"] == ["visual", "visual", "beyond-visual"]
    assert rows["3"]["steps"][0]["not_found"] == ["bicycle"]

    table = write_jsonl(tmp_path / "own.jsonl", build_table_rows())
    evaluated = hopscope.evaluate(table, images=photos, out=tmp_path / "eval", analysis=tmp_path / "run", config=config)
    assert evaluated["by_type"]["beyond-visual"]["by_hops"]["1"]["n"] == 1
    scored = hopscope.score(table, tmp_path / "eval", analysis=tmp_path / "run")
    assert scored["by_hops"]["1"]["n"] == 2
    assert scored["by_type"]["visual"]["n"] == 2


@pytest.mark.slow
def test_apcot_reports_that_it_used_no_gold_answer(photos, tmp_path):
    data = write_jsonl(tmp_path / "own.jsonl", [{"image": "cat.jpg", "question": "What animal is this?"}])
    config = hopscope.load_config(overrides=["vlm.image_size=512"])
    summary = hopscope.analyze(data, paths="apcot", images=photos, out=tmp_path / "run", config=config)
    assert not summary["used_gold_answer"]
    assert summary["errors"] == 0
    assert "cat" in read_rows_by_id(tmp_path / "run")["1"]["steps"][0]["keywords"]


@pytest.mark.slow
def test_demos_from_a_gqa_file_reach_the_prompt(gqa_file, tmp_path):
    steps = ("select: unicycle (1)", "verify rel: trapeze,on,o (-)")
    record = build_gqa_record("Is the unicycle on a trapeze?", "no", "other", steps)
    demo_file = write_json(tmp_path / "demos.json", {"9": record})
    config = hopscope.Config(guide="off")
    hopscope.analyze(gqa_file, paths="ktprompt", demos=demo_file, out=tmp_path / "run", config=config)
    assert "(unicycle, on, trapeze)" in json.dumps(read_rows_by_id(tmp_path / "run")["3"]["calls"])
    assert json.loads((tmp_path / "run/run.json").read_text())["guide"] == "off"


@pytest.mark.slow
def test_analysis_is_scored_against_gold_paths_and_reports_its_guides(tmp_path):
    data = write_jsonl(tmp_path / "questions.jsonl", GOLD_ROWS)
    result = invoke_cli("analyze", data, "--paths", "ktprompt", "--out", tmp_path / "run")
    assert "Triplet F1 66.67" in result.stdout
    assert "Guides applied to 9 of 9 completions" in result.stdout
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["hop_accuracy"]["accuracy"] == 80
    guided_counts = {name: usage["narrowed"] + usage["forced"] for name, usage in summary["guides"].items()}
    assert guided_counts == {"Caption.predict": 4, "ExtractTriplets.predict": 5}
    assert json.loads((tmp_path / "run/run.json").read_text())["guide"] == "on"
    assert "Secret" not in (tmp_path / "run/predictions.jsonl").read_text()


@pytest.mark.slow
def test_compare_shows_the_effect_of_another_bank(tmp_path):
    data = write_jsonl(tmp_path / "questions.jsonl", GOLD_ROWS[:2])
    bank = tmp_path / "bank.csv"
    bank.write_text("question;answer;path\n" + "".join(f"Who threw the {noun}?;girl;none\n" for noun in "abcdef"))
    hopscope.analyze(data, paths="ktprompt", out=tmp_path / "baseline")
    hopscope.analyze(data, paths="ktprompt", bank=bank, out=tmp_path / "run")
    (comparison,) = hopscope.compare(tmp_path / "baseline", tmp_path / "run")["comparisons"]
    assert comparison["before"] == 100
    assert comparison["after"] == 50
    assert comparison["metrics"]["triplet_f1"] == [100, 0]
    assert "(boy, threw, ball) -> none" in invoke_cli("compare", tmp_path / "baseline", tmp_path / "run").stdout
