"""Reading predictions: the prediction column, pairing with samples, and choice indexes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write_json, write_jsonl

from hopscope import InputError, score

ANIMALS = ["cat", "dog", "cow"]
TEXTS = ["What purrs?", "What barks?", "What gives milk?"]
WITHOUT_IDS = [{"question": text, "answer": animal} for text, animal in zip(TEXTS, ANIMALS, strict=True)]
QUESTIONS = [{"id": index + 1, "image": f"img/x{index}.jpg", **record} for index, record in enumerate(WITHOUT_IDS)]


def get_answers(questions, predictions, **options):
    return [row["answer"] for row in score(questions, predictions, **options).rows]


def number_predictions(ids, column="id"):
    return [{column: number, "prediction": animal} for number, animal in zip(ids, ANIMALS, strict=False)]


PREDICTION_BUILDERS = {
    "id": lambda record: {"id": record["id"]},
    "id_and_lower_case": lambda record: {"id": record["id"], "question": record["question"].lower()},
    "id_and_template": lambda record: {"id": record["id"], "prompt": f"Q: {record['question']} Answer briefly."},
    "id_and_prompt_name": lambda record: {"id": record["id"], "prompt": "zero-shot"},
    "shifted_id_and_text": lambda record: {"id": record["id"] - 1, "question": record["question"]},
    "shifted_id_and_image": lambda record: {"id": record["id"] - 1, "image": record["image"]},
    "text": lambda record: {"prompt": f"<image>\n{record['question'].upper()}\nAnswer briefly."},
    "image": lambda record: {"image": "/mnt/" + record["image"]},
    "image_id_as_id": lambda record: {"question_id": record["image"][4:-4], "prompt": record["question"]},
}


@given(st.permutations(QUESTIONS), st.sampled_from(list(PREDICTION_BUILDERS)))
def test_pairing_is_independent_of_order(shuffled, builder_name):
    predictions = [PREDICTION_BUILDERS[builder_name](record) | {"pred": record["answer"]} for record in shuffled]
    assert get_answers(QUESTIONS, predictions) == ANIMALS


@pytest.mark.parametrize("ids", [[0, 1, 2], [1, 2, 3]])
def test_complete_row_numbers_pair_with_a_file_without_ids(ids):
    assert get_answers(WITHOUT_IDS, number_predictions(ids)) == ANIMALS


def test_row_numbers_pair_with_a_limited_file():
    assert get_answers(WITHOUT_IDS, number_predictions([0, 1, 2]), limit=2) == ANIMALS[:2]


@pytest.mark.parametrize("ids", [[1, 2], [0, 1], [2, 3, 4]])
def test_incomplete_row_numbers_are_an_error(ids):
    with pytest.raises(InputError, match="don't number its 3 rows from 0 or from 1"):
        score(WITHOUT_IDS, number_predictions(ids), partial=True)


@pytest.mark.parametrize(
    ("questions", "predictions"),
    [(QUESTIONS, number_predictions([0, 1, 2])), (QUESTIONS[::-1], number_predictions([1, 2, 3], "index"))],
)
def test_row_numbers_are_not_trusted_as_ids(questions, predictions):
    with pytest.raises(InputError, match="its ids look like row numbers"):
        score(questions, predictions, partial=True)


def test_predictions_without_any_identification_are_an_error():
    with pytest.raises(InputError, match="has neither ids nor questions"):
        score(QUESTIONS, [{"prediction": animal} for animal in ANIMALS])


def test_copied_gold_answers_confirm_the_order():
    assert get_answers(QUESTIONS, [{"label": animal, "prediction": "cat"} for animal in ANIMALS]) == ["cat"] * 3


def test_edited_question_is_paired_and_replaced_question_is_not(caplog):
    questions = [{"id": index, "question": f"How many legs has animal {index}?", "answer": "4"} for index in range(5)]
    predictions = [record | {"prediction": "4"} for record in questions]
    predictions[0]["question"] = "How many legs had animal 0?"
    predictions[1]["question"] = "Where is the bus going?"
    assert get_answers(questions, predictions) == ["4", None, "4", "4", "4"]
    assert "its question is not that of id 0" in caplog.text


def test_ids_of_other_questions_are_an_error_unless_named():
    predictions = [{"id": record["id"], "question": f"Frage {record['id']}", "pred": "cat"} for record in QUESTIONS]
    with pytest.raises(InputError, match="to pair by id regardless, pass --column id=id"):
        score(QUESTIONS, predictions)
    assert get_answers(QUESTIONS, predictions, columns=["id=id"]) == ["cat"] * 3


def test_shared_id_is_paired_by_question():
    questions = [{"id": "1.png", "question": text, "answer": "yes"} for text in ("Is it red", "Is it red and round")]
    predictions = [
        {"id": "1.png", "prompt": "Q: Is it red and round A:", "text": "no"},
        {"id": "1.png", "prompt": "Q: Is it red A:", "text": "yes"},
    ]
    assert get_answers(questions, predictions) == ["yes", "no"]


def test_shared_id_without_question_is_an_error():
    questions = [{"id": "1.png", **record} for record in WITHOUT_IDS]
    with pytest.raises(InputError, match=r"fits several questions, such as 1\.png#1 and 1\.png#2"):
        score(questions, number_predictions(["1.png"] * 3))


def test_csv_without_header(tmp_path):
    (tmp_path / "p.csv").write_text("3,cow\n1,text\n2,dog\n")
    assert get_answers(QUESTIONS, tmp_path / "p.csv") == ["text", "dog", "cow"]


@pytest.mark.parametrize("gold", [{"a": "cat", "b": "dog"}, {"a": {"answer": "cat"}, "b": {"answer": "dog"}}])
def test_answer_key_needs_no_questions(tmp_path, gold):
    summary = score(write_json(tmp_path / "gold.json", gold), write_json(tmp_path / "p.json", {"b": "dog", "a": "cow"}))
    assert [row["score"] for row in summary.rows] == [0, 1]


@pytest.mark.parametrize("is_copy", [True, False])
def test_gold_column_is_not_taken_for_the_prediction(tmp_path, is_copy):
    records = [record | {"llava": "cat"} for record in QUESTIONS]
    file = write_jsonl(tmp_path / "results.jsonl", records)
    predictions = write_jsonl(tmp_path / "copy.jsonl", records) if is_copy else file
    with pytest.raises(InputError, match="--column prediction=NAME"):
        score(file, predictions)
    assert get_answers(file, predictions, columns=["prediction=llava"]) == ["cat"] * 3


@pytest.mark.parametrize("column", ["expected_answer", "target_answer", "gt_response", "correct_answer"])
def test_gold_like_column_is_not_a_prediction(column):
    with pytest.raises(InputError, match="has no prediction among its columns"):
        score(QUESTIONS, [{"id": record["id"], column: record["answer"]} for record in QUESTIONS])


def test_gold_column_cannot_be_named_as_its_own_prediction():
    with pytest.raises(InputError, match="answer holds the gold answers"):
        score(QUESTIONS, QUESTIONS, columns=["prediction=answer"])


def test_answer_is_the_prediction_beside_another_gold_column():
    records = [{"id": 1, "question": "Who?", "truth": "cat", "answer": "dog"}]
    assert get_answers(records, records, columns=["answer=truth"]) == ["dog"]


def test_question_column_is_not_taken_for_the_prediction():
    questions = [{"id": index, "text": text, "answer": "cat"} for index, text in enumerate(TEXTS)]
    with pytest.raises(InputError, match="text repeats the questions"):
        score(questions, list(questions))


def test_one_irregular_prediction_is_a_failure():
    predictions = [{"id": 1, "pred": ["cat"]}, {"id": 2, "pred": ["dog", "wolf"]}, {"id": 3, "pred": "cow"}]
    assert get_answers(QUESTIONS, predictions) == ["cat", None, "cow"]


def test_column_of_objects_is_an_error():
    with pytest.raises(InputError, match=r"the prediction is a list or an object.*NAME\.FIELD"):
        score(QUESTIONS, [{"id": record["id"], "pred": {"final": "cat"}} for record in QUESTIONS])


@pytest.mark.parametrize(
    ("choices", "gold", "predictions", "expected"),
    [
        (ANIMALS, "ABC", [0, 2, -1], [1, 0, 0]),
        (ANIMALS, "ABC", ["1", "2", "3"], [1, 1, 1]),
        (ANIMALS, [0, 1, 2], [1, 1, 2], [0, 1, 1]),
        (ANIMALS, [1, 2, 3], [1, 2, 2], [1, 1, 0]),
        (["2", "3", "1"], "ABC", ["2", "3", "1"], [1, 1, 1]),
        (["2", "3", "1"], [0, 1, 2], [1, 1, 2], [0, 1, 1]),
    ],
)
def test_index_predictions(choices, gold, predictions, expected):
    questions = [{"id": f"q{index}", "choices": choices, "answer": answer} for index, answer in enumerate(gold)]
    summary = score(questions, [{"id": f"q{index}", "pred": value} for index, value in enumerate(predictions)])
    assert [row["score"] for row in summary.rows] == expected


def test_index_predictions_with_an_ambiguous_base_are_an_error():
    with pytest.raises(InputError, match="predictions are indexes of the choices, but may count from 0 or from 1"):
        score([{"id": "q", "choices": ANIMALS, "answer": "A"}], [{"id": "q", "pred": 1}])


def test_predictions_for_shuffled_choices_are_an_error():
    with pytest.raises(InputError, match="has the choices of question q in another order"):
        score([{"id": "q", "choices": ANIMALS, "answer": "A"}], [{"id": "q", "choices": ANIMALS[::-1], "pred": "A"}])


def test_second_form_of_the_gold_is_not_taken_for_the_prediction():
    records = [record | {"short_answer": record["answer"], "llava": "cat"} for record in QUESTIONS]
    with pytest.raises(InputError, match="short_answer repeats the gold answers"):
        score(records, records)


def test_accurate_submission_with_questions_is_not_taken_for_the_gold():
    questions = [{"question": f"Is there an object {index}?", "answer": "yes"} for index in range(20)]
    submission = [questions[0] | {"answer": "no"}, *questions[1:]]
    assert score(questions, submission)["accuracy"] == 95


def test_perfect_submission_is_distinguished_from_a_copy_of_the_questions():
    submission = [{"image": record["image"], "answer": record["answer"]} for record in QUESTIONS]
    assert score(QUESTIONS, submission)["accuracy"] == 100
    with pytest.raises(InputError, match="answer repeats the gold answers"):
        score(QUESTIONS, list(QUESTIONS))
