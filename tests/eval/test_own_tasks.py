"""A user's own columns, predictions and metrics, from the command line and from Python."""

import asyncio
import csv
import json
from functools import partial

import dspy
import pandas
import pytest
from PIL import Image
from scripted import build_scripted_config, respond_by_phrase, use_scripted_model
from support import SMALL_VLM, build_gqa_record, invoke_cli, read_jsonl, write_json, write_jsonl

import hopscope
from hopscope import InputError
from hopscope.eval.scorer import build_scorer

ROWS = [
    {"id": "a", "question": "How many?", "answer": "two", "topic": "<count>", "clue": "Count the ears"},
    {"id": "b", "question": "What color?", "answer": "red", "topic": "colors", "clue": None},
]
METRIC_SOURCE = """
def is_short(example, prediction, trace=None):
    return len(prediction.answer) < len(example.topic) - 4
"""


class FixedProgram(dspy.Module):
    def forward(self, image, question):
        return dspy.Prediction(answer=2.0 if "many" in question else "It is red", received_question=question)


@pytest.fixture
def question_file(tmp_path):
    return write_jsonl(tmp_path / "q.jsonl", ROWS)


def evaluate_fixed(question_file, run_name="run", **options):
    return hopscope.evaluate(question_file, program=FixedProgram(), out=question_file.parent / run_name, **options)


def get_received_questions(summary):
    return [row["outputs"]["received_question"] for row in summary.rows]


@pytest.mark.parametrize("column", ["pred", "response", "model_output", "llama_answer"])
def test_gold_column_beside_a_prediction_is_not_scored(question_file, column):
    summary = hopscope.score(question_file, [{"id": row["id"], "answer": row["answer"], column: "cat"} for row in ROWS])
    assert summary["accuracy"] == 0
    assert summary["wrong_examples"][0] == {"id": "a", "answer": "cat", "gold": "two"}


@pytest.mark.parametrize("columns", [("answer", "gpt"), ("response", "pred")])
def test_ambiguous_prediction_column_must_be_named(question_file, columns):
    rows = [{"id": row["id"], columns[0]: "cat", columns[1]: row["answer"]} for row in ROWS]
    with pytest.raises(InputError, match="--column prediction="):
        hopscope.score(question_file, rows)
    assert hopscope.score(question_file, rows, columns={"prediction": columns[1]})["accuracy"] == 100


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        ("p.json", '{"b": "<think>Blue?</think> Red.", "a": 2.0}'),
        ("p.csv", "Run 3\n\nQuestion ID;Prediction\nb;red\na;2\n"),
        ("p.tsv", "question\tresponse\nWhat color?\tred\nHow many?\t2\n"),
        ("p.json", json.dumps({"args": {}, "logs": [{"doc": row, "filtered_resps": [row["answer"]]} for row in ROWS]})),
    ],
)
def test_prediction_file_layouts(question_file, file_name, content):
    file = question_file.with_name(file_name)
    file.write_text(content)
    assert hopscope.score(question_file, file)["correct"] == 2


def test_ids_written_as_floats_are_paired():
    rows = [{"id": "7", "question": "Who?", "answer": "cat"}, {"id": "8.0", "question": "What?", "answer": "mat"}]
    assert hopscope.score(rows, [{"id": "7.0", "pred": "cat"}, {"id": 8, "pred": "mat"}])["correct"] == 2


@pytest.mark.usefixtures("scripted_model")
def test_file_without_ids_may_be_sorted_after_its_run(tmp_path):
    rows = [{"question": "How many?", "answer": "2"}, {"question": "Which?", "answer": "it is red"}]
    evaluate_fixed(write_jsonl(tmp_path / "q.jsonl", rows))
    assert hopscope.score(write_jsonl(tmp_path / "sorted.jsonl", rows[::-1]), tmp_path / "run")["accuracy"] == 100


def test_unparsed_and_ambiguous_responses_are_counted():
    responses = {"a": "The answer is (B).", "b": "Hard to say", "c": "A or B", "d": "A, B"}
    rows = [{"id": key, "question": "Which?", "A": "red", "B": "blue", "answer": "B"} for key in responses]
    summary = hopscope.score(rows, [{"id": key, "text": response} for key, response in responses.items()])
    assert summary["accuracy"] == 25
    assert summary["no_choice"] == 1
    assert summary["ambiguous"] == 2


@pytest.mark.parametrize(("vote_row_count", "expected"), [(1, "normalized"), (2, "vqa")])
def test_default_metric_follows_the_majority_of_rows(vote_row_count, expected):
    answers = [["cat", "cat", "pet", "cat", "tabby"]] * vote_row_count + ["dog"] * (3 - vote_row_count)
    assert hopscope.read_questions([{"question": "What?", "answer": answer} for answer in answers]).metric == expected


@pytest.mark.usefixtures("scripted_model")
def test_task_subclass_overrides_the_documented_methods(question_file):
    class LastWordTask(hopscope.Task):
        groups = ("topic",)

        @classmethod
        def answer_in(cls, reply, sample, prefer_letter):
            return reply.split()[-1]

        def figures(self, scored):
            return {"longest": max(len(result.answer) for result in scored)}

        def submission(self, answers):
            return {sample.id: answer for sample, answer in answers}

    summary = evaluate_fixed(question_file, task=LastWordTask)
    assert summary["by"]["topic"]["colors"]["accuracy"] == 100
    assert summary["metrics"] == {"longest": 3}
    assert json.loads((question_file.parent / "run/submission.json").read_text()) == {"a": "2", "b": "red"}


@pytest.mark.usefixtures("scripted_model")
def test_new_metric_rescores_without_the_program(question_file, monkeypatch):
    run_directory = question_file.parent / "run"
    assert evaluate_fixed(question_file)["accuracy"] == 50
    monkeypatch.setattr(dspy.Module, "__call__", lambda *_, **__: pytest.fail("the program ran again"))
    assert evaluate_fixed(question_file, metric="contains")["accuracy"] == 100
    assert evaluate_fixed(question_file)["metric"] == "contains"
    assert [row["score"] for row in read_jsonl(run_directory / "predictions.jsonl")] == [1, 1]
    assert hopscope.score(question_file, run_directory, metric="exact")["accuracy"] == 0


@pytest.mark.usefixtures("scripted_model")
def test_run_keeps_the_scores_of_a_user_metric(question_file, tmp_path):
    (tmp_path / "mine.py").write_text(METRIC_SOURCE)
    summary = evaluate_fixed(question_file, metric=f"{tmp_path}/mine.py:is_short")
    assert summary["accuracy"] == 50
    assert summary["metric"].split()[0] == "is_short"
    assert hopscope.score(question_file, tmp_path / "run")["metric"] == summary["metric"]
    assert hopscope.score(question_file, tmp_path / "run", metric="contains")["accuracy"] == 100


@pytest.mark.usefixtures("scripted_model")
def test_user_metric_outside_0_to_1_is_rejected(question_file):
    with pytest.raises(InputError, match=r"gave 7\.0 for question"):
        evaluate_fixed(question_file, metric=lambda example, prediction: 7)


def is_shorter(example, prediction, max_length):
    return len(prediction.answer) < max_length


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (partial(is_shorter, max_length=2), partial(is_shorter, max_length=3)),
        (lambda example, prediction: 0, lambda example, prediction: 1),
    ],
)
def test_different_functions_have_different_metric_names(first, second):
    assert build_scorer(first).name != build_scorer(second).name


@pytest.mark.usefixtures("scripted_model")
def test_column_reaches_the_program_only_as_an_input(question_file):
    assert get_received_questions(evaluate_fixed(question_file)) == ["How many?", "What color?"]
    summary = evaluate_fixed(question_file, "with_clue", inputs=["clue"])
    assert get_received_questions(summary) == ["Clue: Count the ears\nHow many?", "What color?"]


def test_gold_column_is_rejected_as_an_input(question_file):
    with pytest.raises(InputError, match="holds gold answers"):
        evaluate_fixed(question_file, inputs=["Answer"])


@pytest.mark.usefixtures("scripted_model")
def test_summary_as_a_dict_a_data_frame_and_html(question_file):
    summary = evaluate_fixed(question_file, by=["Topic"])
    assert json.loads(json.dumps(summary)) == json.loads((question_file.parent / "run/summary.json").read_text())
    assert summary.to_pandas().groupby("topic").score.mean().to_dict() == {"<count>": 1, "colors": 0}
    assert "topic: &lt;count&gt;" in summary._repr_html_()
    assert summary._repr_html_().count("<svg") == 3


def test_unknown_group_column_is_rejected(question_file):
    with pytest.raises(InputError, match=r"no metadata column level.*topic, clue"):
        evaluate_fixed(question_file, by=["level"])


@pytest.mark.usefixtures("scripted_model")
def test_by_option_in_score_compare_and_report(question_file, tmp_path):
    evaluate_fixed(question_file)
    evaluate_fixed(question_file, "other", metric="contains")
    runs = [tmp_path / "run", tmp_path / "other"]
    for command in (["score", question_file, runs[0]], ["compare", *runs]):
        result = invoke_cli(*command, "--by", "topic")
        assert result.exit_code == 0, result.output
        assert "colors" in result.stdout
    comparison = json.loads(invoke_cli("compare", *runs, "--json").stdout)["comparisons"][0]
    assert comparison["difference"] == 0  # Both runs are scored by the baseline's metric.
    assert invoke_cli("report", runs[0], "--by", "topic", "--out", tmp_path / "r.html").exit_code == 0
    assert '"groupings":[{"name":"topic"' in (tmp_path / "r.html").read_text()
    assert invoke_cli("report", runs[0], "--out", tmp_path / "r.csv").exit_code == 0
    with (tmp_path / "r.csv").open(encoding="utf-8-sig") as rows:
        assert {row["topic"] for row in csv.DictReader(rows)} == {"<count>", "colors"}


@pytest.mark.parametrize(("metric", "expected"), [(None, 0), ("normalized", 100)])
def test_benchmark_keeps_its_rule_unless_a_metric_is_named(tmp_path, metric, expected):
    question_file = write_json(tmp_path / "q.json", {"1": build_gqa_record("How many?", "two")})
    assert hopscope.score(question_file, [{"id": 1, "pred": "2"}], metric=metric)["accuracy"] == expected


def test_direct_works_with_acall_ensemble_and_streamify():
    inputs = {"image": None, "question": "What?"}
    with use_scripted_model(respond_by_phrase({"What?": "cat"})):
        assert asyncio.run(hopscope.Direct().acall(**inputs)).answer == "cat"
        ensemble = dspy.Ensemble(reduce_fn=dspy.majority).compile([hopscope.Direct(), hopscope.Direct()])
        assert ensemble(**inputs).answer == "cat"
        assert list(dspy.streamify(hopscope.Direct(), async_streaming=False)(**inputs))[-1].answer == "cat"


@pytest.mark.parametrize("overrides", [[], ["judge.dtype=float32"]])
def test_judge_rejects_the_builtin_model(overrides):
    config = hopscope.load_config(overrides=overrides)
    with pytest.raises(InputError, match=r"too small to judge.*judge\.model"):
        hopscope.score(ROWS, [{"id": "a", "pred": "three"}], metric="judge", config=config)


@pytest.mark.parametrize(("verdict", "expected"), [("no", 0), ("yes", 100)])
def test_judge_model_decides_an_answer_that_contains_the_gold(monkeypatch, verdict, expected):
    config, _ = build_scripted_config(monkeypatch, respond_by_phrase({"hot dog": verdict}))
    config = config.model_copy(update={"judge": config.vlm.model_copy(update={"model": "large"})})
    rows = [{"id": "a", "question": "What is it?", "answer": "dog"}]
    assert hopscope.score(rows, [{"id": "a", "pred": "hot dog"}], metric="judge", config=config)["accuracy"] == expected


@pytest.mark.slow
def test_data_frame_with_choices_on_a_real_model(tmp_path):
    """This uses the default model, since the smaller one cannot match a color to its letter."""
    rows = [
        {
            "image": Image.new("RGB", (64, 64), color),
            "question": "What color is this?",
            "choices": ["red", "green", "blue"],
            "answer": color,
        }
        for color in ("red", "blue")
    ]
    summary = hopscope.evaluate(pandas.DataFrame(rows), config=hopscope.Config(), out=tmp_path / "run")
    assert summary["metric"] == "choice"
    assert summary["accuracy"] == 100


@pytest.mark.slow
def test_benchmark_prompt_on_a_real_model(small_config, photos, tmp_path):
    row = {"id": "validation_Biology_1", "question": "What animal is in <image 1>?", "image_1": "cat.jpg"}
    row |= {"options": "['a horse', 'a cat', 'a fish']", "answer": "B", "question_type": "multiple-choice"}
    summary = hopscope.evaluate([row], images=photos, config=small_config, out=tmp_path / "run")
    assert summary["accuracy"] == 100
    assert json.loads((tmp_path / "run/submission.json").read_text()) == {row["id"]: "B"}


@pytest.mark.slow
def test_ask_accepts_each_image_type_and_a_list(small_config, photos):
    file = photos / "cat.jpg"
    for image in (Image.open(file), file.read_bytes(), [file, file.read_bytes()]):
        assert "cat" in hopscope.ask(image, "What animal is this?", config=small_config).answer.lower()


@pytest.mark.slow
def test_judge_does_not_fall_back_to_a_small_vlm(small_config):
    with pytest.raises(InputError, match="too small to judge"):
        build_scorer("judge", small_config)


@pytest.mark.slow
def test_named_judge_on_a_real_model(small_model, tmp_path):
    """So small a model accepts the wrong answer too, which shows that the verdict is the model's and no rule's."""
    config = hopscope.load_config(overrides=[f"judge.model={SMALL_VLM}"])
    rows = [{"id": "a", "question": "What animal is this?", "answer": "dog"}]
    rows += [{"id": "b", "question": "What color is the bus?", "answer": "red"}]
    predictions = [{"id": "a", "text": "A dog"}, {"id": "b", "text": "green"}]
    assert hopscope.JudgeAnswer()(question=rows[1]["question"], gold_answers=["red"], given_answer="green").correct
    saved_judge = tmp_path / "judge.json"
    hopscope.save_program("judge", saved_judge)
    for metric in ("judge", saved_judge):
        summary = hopscope.score(rows, predictions, metric=metric, config=config)
        assert [row["score"] for row in summary.rows] == [1, 1]
