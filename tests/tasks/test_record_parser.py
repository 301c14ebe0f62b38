"""Parsing generic records: images and their placeholders, hints, choices and gold answers."""

from string import ascii_uppercase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopscope import InputError, read_questions
from hopscope.core.sample import join_choices
from hopscope.tasks.sample_validation import validate_image_references

COLORS = ["red", "blue", "green"]


def parse_record(record, **options):
    (sample,) = read_questions([{"question": "Which?", **record}], **options).examples
    return sample


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"images": '["a.jpg", "b.jpg"]'}, ("a.jpg", "b.jpg")),
        ({"images": ""}, ()),
        ({"image_2": "b.jpg", "image_1": "a.jpg", "image_3": None}, ("a.jpg", "b.jpg")),
        ({"Image 1": "a.jpg", "Image 2": "nan"}, ("a.jpg",)),
        ({"img0_path": "a.jpg", "img1_path": "b.jpg"}, ("a.jpg", "b.jpg")),
        ({"image": "a.jpg", "image2": "b.jpg"}, ("a.jpg", "b.jpg")),
        ({"image": "a.jpg", "image_path": "data/a.jpg", "image_url": "https://example.com/1.jpg"}, ("a.jpg",)),
    ],
)
def test_image_columns(record, expected):
    assert parse_record(record).images == expected


@pytest.mark.parametrize("columns", [["image=right", "image=left"], {"image": ["right", "left"]}])
def test_image_columns_can_be_named_in_order(columns):
    assert parse_record({"left": "a.jpg", "right": "b.jpg"}, columns=columns).images == ("b.jpg", "a.jpg")


def test_embedded_image_takes_precedence_over_its_file_name(photos):
    sample = parse_record({"image": "images/1.jpg", "decoded_image": {"bytes": (photos / "cat.jpg").read_bytes()}})
    assert sample.image.startswith("embedded:")


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("Is <image 2> in <image 1>?", "Is <image 2> in <image 1>?"),
        ("Is <Image_2> in <|image_1|>?", "Is <image 2> in <image 1>?"),
        ("Is <image> in <image>?", "Is <image 1> in <image 2>?"),
        ("<image>\n<image>\nAre they equal?", "Are they equal?"),
    ],
)
def test_placeholders_are_normalized(question, expected):
    assert parse_record({"question": question, "images": ["a.jpg", "b.jpg"]}).question == expected


def test_placeholders_are_renumbered_after_an_empty_column():
    record = {"image_1": "a.jpg", "image_2": "", "image_3": "c.jpg", "hint": "See <image 3>."}
    sample = parse_record(record | {"choices": ["<image 1>", "<image 3>"], "answer": "<image 3>"})
    assert sample.images == ("a.jpg", "c.jpg")
    assert sample.hint == "See <image 2>."
    assert sample.choices == ("<image 1>", "<image 2>")
    assert sample.answers == ("<image 2>",)


UNSENT_IMAGES = [
    ({"question": "What is in <image 2>?", "image": "a.jpg"}, "refers to <image 2>"),
    ({"question": "<image 2>?", "image_1": "a.jpg", "image_2": "", "image_3": "c.jpg"}, "refers to <image 2>"),
    ({"question": "<image>\nWhat is it?"}, "refers to <image>"),
    ({"choices": ["<image 1>", "<image 2>"], "image": "a.jpg"}, "refers to <image 2>"),
    ({"hint": "See <image 1>."}, "refers to <image 1>"),
    ({"image": "a.jpg", "second_image": "b.jpg"}, "--column image=image --column image=second_image"),
    ({"figure": "a.jpg"}, "--column image=figure"),
]


@pytest.mark.parametrize(("record", "message"), UNSENT_IMAGES)
def test_image_that_would_not_be_sent_is_an_error(record, message):
    with pytest.raises(InputError, match=message):
        parse_record(record)


@pytest.mark.parametrize("record", [record for record, _ in UNSENT_IMAGES])
def test_scoring_needs_no_images(record):
    assert parse_record(record, keep_images=False).id == "1"


def test_image_url_is_an_error():
    dataset = read_questions([{"question": "Who?", "image": "https://example.com/a.jpg"}])
    with pytest.raises(InputError, match=r"https://example\.com/a\.jpg is a URL"):
        validate_image_references(dataset)


@pytest.mark.parametrize(("cell", "expected"), [("Look up.", "Look up."), ("nan", None), ("", None), (None, None)])
def test_hint(cell, expected):
    assert parse_record({"hint": cell}).hint == expected


@pytest.mark.parametrize(
    "record",
    [
        {"choices": ["red", "blue"], "answer": "Blue"},
        {"options": "['red', 'blue']", "answer": "B"},
        {"options": "['red' 'blue']", "answer": "B. blue"},
        {"options": "['red', 'blue', nan]", "answer": "b"},
        {"options": [["red", "blue"]], "answer": "B"},
        {"options": {"B": "blue", "A": "red"}, "answer": "(b)"},
        {"options": "{'A': 'red', 'B': 'blue'}", "answer": "B"},
        {"options": "A. red\nB. blue", "answer": "B"},
        {"choices": {"label": ["A", "B"], "text": ["red", "blue"]}, "answer": "B"},
        {"choices": [{"label": "A", "text": "red"}, {"label": "B", "text": "blue"}], "answer": "B"},
        {"A": "red", "B": "blue", "C": None, "answer": "B"},
        {"A": "red", "B": "blue", "C": "nan", "D": float("nan"), "answer": "B"},
        {"option_a": "red", "option_b": "blue", "label": "blue"},
        {"option1": "red", "option2": "blue", "label": 2},
    ],
)
def test_choice_layouts(record):
    sample = parse_record(record)
    assert sample.choices == ("red", "blue")
    assert sample.answers == ("blue",)


def test_empty_choice_keeps_the_letters_of_later_ones():
    assert parse_record({"A": "red", "B": "", "C": "blue", "answer": "C"}).answers == ("blue",)


@pytest.mark.parametrize("gold", ["A,C", "C, A", "AC", "A and C", "(A) (C)", "0, 2", "[0, 2]"])
def test_several_gold_choices_are_one_answer(gold):
    assert parse_record({"choices": COLORS, "answer": gold}).answers == (join_choices(["red", "green"]),)


@given(st.permutations(range(3)), st.sampled_from([COLORS.__getitem__, ascii_uppercase.__getitem__, int, (1).__add__]))
def test_gold_notations_resolve_to_the_same_choices(indexes, write_gold):
    records = [{"question": "Which?", "choices": COLORS, "answer": write_gold(index)} for index in indexes]
    assert [sample.answer for sample in read_questions(records).examples] == [COLORS[index] for index in indexes]


def test_one_irregular_gold_answer_is_a_warning(caplog):
    records = [{"question": "Which?", "choices": COLORS, "answer": gold} for gold in ("A", "blue", "F", "C")]
    assert [sample.answer for sample in read_questions(records).examples] == ["red", "blue", "F", "green"]
    assert "question 3, 'F', is none of its choices" in caplog.text


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"answer": "True"}, ("True",)),
        ({"answer": True}, ("yes",)),
        ({"answer": "2.0"}, ("2.0",)),
        ({"answer": "[0, 1]"}, ("[0, 1]",)),
        ({"answers": "[0, 1]"}, ("0", "1")),
        ({"answer": "['cat', 'kitten']"}, ("cat", "kitten")),
        ({"answer": [["cat", "kitten"]]}, ("cat", "kitten")),
        ({"answers": [{"answer": "cat"}]}, ("cat",)),
    ],
)
def test_gold_answers(record, expected):
    assert parse_record(record).answers == expected
