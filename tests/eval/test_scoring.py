"""`hopscope.score`: published predictions, other tools' logs, submissions and stored runs."""

import json

import pytest
from support import build_aokvqa_record, build_gqa_record, write_json, write_jsonl

import hopscope

INSTRUCTION = "\nAnswer the question using a single word or phrase."
# Each takes the row index, id, question, gold answer and response.
LOG_RECORD_BUILDERS = {
    "llava": lambda index, key, question, gold, text: {"question_id": key, "text": text},
    "lmms_eval_doc": lambda index, key, question, gold, text: {
        "doc_id": 9,
        "doc": {"id": key},
        "filtered_resps": [text],
    },
    "lmms_eval_index": lambda index, key, question, gold, text: {
        "doc_id": index,
        "input": question + INSTRUCTION,
        "target": gold,
        "filtered_resps": text,
    },
    "lmms_eval_other_order": lambda index, key, question, gold, text: {
        "doc_id": (index + 1) % 4,
        "input": question + INSTRUCTION,
        "target": gold,
        "filtered_resps": text,
    },
}
STORED_QUESTIONS = [
    {"id": "a", "question": "Which?", "answer": "A-4"},
    {"id": "b", "question": "Is it red?", "answer": "True"},
    {"id": "c", "question": "What is it?", "answer": "cat"},
]


@pytest.fixture
def gqa_file(tmp_path):
    records = {
        "01": build_gqa_record("Who?", "cat"),
        "02": build_gqa_record("What?", "mat", "b"),
        "03": build_gqa_record("Why?", "no", balanced=False),
    }
    return write_json(tmp_path / "q.json", records)


def list_counts(groups):
    return [(group["correct"], group["n"]) for group in groups.values()]


def list_scores(summary):
    return [row["score"] for row in summary.rows]


def write_legacy_run(directory, metric="normalized"):
    """Write a run of STORED_QUESTIONS as release 0.4.0 scored it. Today's scores are 0, 1 and 1."""
    directory.mkdir()
    data = {"sha256": "0" * 64, "format": "table", "questions": 3, "multiple_choice": False}
    write_json(directory / "run.json", {"format_version": 2, "command": "eval", "data": data, "metric": metric})
    results = [("4", "A-4", 1.0), ("yes", "yes", 1.0), ("<answer>cat</answer>", "cat", 0.0)]
    rows = [
        record | {"image": "", "answer": answer, "gold": gold, "score": score, "outputs": {"answer": answer}}
        for record, (answer, gold, score) in zip(STORED_QUESTIONS, results, strict=True)
    ]
    write_jsonl(directory / "predictions.jsonl", rows)
    return directory


def test_published_llava_predictions(real_data):
    summary = hopscope.score(real_data / "gqa/testdev_balanced_questions.json", real_data / "gqa/llava-v1.5-13b.jsonl")
    assert summary["correct"] == 1861
    assert summary["n"] == 2853
    assert round(summary["accuracy"], 2) == 65.23
    assert list_counts(summary["by_hops"]) == [(1018, 1408), (747, 1290), (96, 155)]
    assert list_counts(summary["by_kind"]["binary"]["by_hops"]) == [(693, 857), (340, 413), (47, 54)]
    assert list_counts(summary["by_kind"]["open"]["by_hops"]) == [(325, 551), (407, 877), (49, 101)]
    assert [group["n"] for group in summary["by_steps"].values()] == [48, 1446, 964, 187, 198, 5, 4, 1]


@pytest.mark.parametrize("log_format", LOG_RECORD_BUILDERS)
def test_logs_of_other_tools(gqa_file, tmp_path, log_format):
    results = [(0, "01", "Who?", "cat", "Cat."), (1, "02", "What?", "mat", "rug"), (2, "03", "Why?", "no", "No")]
    records = [LOG_RECORD_BUILDERS[log_format](*result) for result in results]
    summary = hopscope.score(gqa_file, write_jsonl(tmp_path / "p.jsonl", records))
    assert list_scores(summary) == [1, 0, None]
    assert summary["errors"] == 0
    assert summary["not_scored"] == 1


def test_submission_is_scored_without_extraction(gqa_file, tmp_path):
    records = [{"questionId": "01", "prediction": "Cat"}, {"questionId": "9", "prediction": ""}]
    file = write_json(tmp_path / "p.json", records)
    summary = hopscope.score(gqa_file, file)
    assert list_scores(summary) == [0, 0, None]
    assert summary["errors"] == 2
    assert summary["unmatched"] == 1
    assert hopscope.score(gqa_file, file, partial=True)["n"] == 1


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([{"question_id": "01", "text": "a"}, {"question_id": "01", "text": "b"}], "line 2: a second, different"),
        ([{"question_id": "77", "text": "a"}], "none of its predictions"),
        ([{"doc_id": 5, "input": "Who?", "target": "cat", "filtered_resps": text} for text in "ab"], "2 samples fit"),
    ],
)
def test_ambiguous_predictions_are_an_error(gqa_file, tmp_path, records, message):
    with pytest.raises(hopscope.InputError, match=message):
        hopscope.score(gqa_file, write_jsonl(tmp_path / "p.jsonl", records))


def test_aokvqa_omits_difficult_questions_only_from_direct_answers(tmp_path):
    votes = ["cat"] * 2 + ["pet"] * 8
    data = write_json(tmp_path / "q.json", [build_aokvqa_record("a", votes), build_aokvqa_record("b", votes, True)])
    for run, entry in (("direct", {"direct_answer": "cat"}), ("choice", {"multiple_choice": "Cat"})):
        (tmp_path / run).mkdir()
        write_json(tmp_path / run / "submission.json", {"a": entry, "b": entry})
    submission = tmp_path / "p.json"
    hopscope.merge_submissions([tmp_path / "direct", tmp_path / "choice"], submission)
    assert json.loads(submission.read_text())["a"] == {"direct_answer": "cat", "multiple_choice": "Cat"}
    direct = hopscope.score(data, submission)
    assert list_scores(direct) == [pytest.approx(2 / 3), None]
    assert direct["vqa"]["accuracy"] == pytest.approx(60)
    assert list_scores(hopscope.score(data, submission, multiple_choice=True)) == [1, 1]
    letters = [{"question_id": "a", "text": "B."}, {"question_id": "b", "text": "A"}]
    assert hopscope.score(data, letters, multiple_choice=True)["accuracy"] == 50


def test_apostrophe_style_and_spacing_are_ignored():
    questions = [{"image": "a", "question": "Where?", "answer": "Men\u2019s  room"}]
    assert hopscope.score(questions, [{"id": 1, "answer": "men's room"}])["correct"] == 1


@pytest.mark.parametrize("metric", ["normalized", "my_metric 0123456789ab"])
def test_stored_run_keeps_its_scores(tmp_path, metric):
    summary = hopscope.score(STORED_QUESTIONS, write_legacy_run(tmp_path / "run", metric))
    assert list_scores(summary) == [1, 1, 0]
    assert summary["metric"] == metric


def test_stored_run_is_rescored_by_a_named_metric(tmp_path):
    summary = hopscope.score(STORED_QUESTIONS, write_legacy_run(tmp_path / "run"), metric="normalized")
    assert list_scores(summary) == [0, 1, 1]


def test_only_a_sample_whose_gold_changed_is_rescored(tmp_path):
    corrected = [record | {"answer": "no"} if record["id"] == "b" else record for record in STORED_QUESTIONS]
    assert list_scores(hopscope.score(corrected, write_legacy_run(tmp_path / "run"))) == [1, 0, 0]
    with pytest.raises(hopscope.InputError, match="was scored by my_metric; name that"):
        hopscope.score(corrected, write_legacy_run(tmp_path / "other", "my_metric 0123456789ab"))
