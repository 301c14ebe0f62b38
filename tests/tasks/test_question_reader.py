"""Reading question files: delimiters, headers, column roles, ids and error messages."""

import csv
import gzip
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_aokvqa_record, build_gqa_record, write_json

from hopscope import InputError, read_questions


def read_samples(directory, content, name="q.csv"):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_questions(directory / name).examples


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("q.csv", 'id,image,question,answer\n007,a/b.jpg,"Red, or not?",2\n'),
        ("q.csv", "\ufeffMy set\r\n\r\nID;Image ;QUESTION;Answer;\r\n;;;;\r\n007;a\\b.jpg;Red, or not?;2;\r\n"),
        ("q.csv", "id|image|question|answer\n007|a/b.jpg|Red,\xa0or not?|2\n"),
        ("q.txt", "answer\tquestion\timage\tid\tnote\n2\tRed, or not?\ta/b.jpg\t007\n"),
        ("q.jsonl", '\n{"id": "007", "Image": "a/b.jpg", "question": "Red, or not?", "answer": 2.0}\n\n'),
        ("q.json", '[{"id": "007", "image": "a/b.jpg",\n"question": "Red, or not?", "answer": ["2"]}]'),
    ],
)
def test_equivalent_files_give_one_sample(tmp_path, name, content):
    (sample,) = read_samples(tmp_path, content, name)
    assert sample.id == "007"
    assert sample.image == "a/b.jpg"
    assert sample.question == "Red, or not?"
    assert sample.answers == ("2",)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "image,question\na.jpg,Red, or not?\n", "q.csv, line 2: more cells than columns"),
        ("q.csv", 'image,question\na.jpg,"Red\nb.jpg,Blue\n', "q.csv, line 2: not valid CSV"),
        ("q.csv", "image,question\n\na.jpg,\n", "q.csv, line 3: its question is empty"),
        ("q.csv", "photo,ask\na.jpg,Hi\n", "no question among its columns photo, ask; name it with --column question="),
        ("q.csv", "pic,question\na.jpg,Hi\n", "--column image=pic"),
        ("q.csv", "question,answer,label\nWhy?,a,b\n", "line 2: answer and label could each be the answer"),
        ("q.csv", "id,index,question\n1,2,Why?\n", "--column id=id"),
        ("q.csv", "question,choices\nWhy?,red or blue\n", "write its choices as a list"),
        ("q.csv", "question,A,B,answer\nWhy?,red,blue,green\n", "'green', is none of its choices"),
        ("q.csv", "question,A,B,C,answer\nWhy?,red,blue,gray,1\n", "from 0 or from 1"),
        ("q.xlsx", "question\nWhy?\n", "q.xlsx: can't be read as a spreadsheet"),
        ("q.ods", "", "q.ods: spreadsheets are read in xlsx format"),
        ("q.parquet", "question\nWhy?\n", "q.parquet: can't be read as Parquet"),
        ("q.csv.gz", gzip.compress(b"question\nWhy?\n", mtime=0)[:-9], "q.csv.gz"),
        ("q.csv", "image,question,Question\na,b,c\n", "question is given twice"),
        ("q.csv", "id,image,question\n1,a,b\n1,c,d\n", "2 questions have the id 1"),
        ("q.csv", b"image,question\na.jpg,caf\xe9\n", "line 2: not UTF-8"),
        ("q.csv", "image,question\n", "has no questions"),
        ("q.jsonl", '{"image": "a", "question": "b"}\n{"image": \n', "q.jsonl, line 2, column 11: not valid JSON"),
        ("q.json", "[" * 100_000, "nested too deeply"),
        ("q.json", '{"01": {"question": "Why?", "imageId": []}}', "question 01: "),
        ("q.json", '[{"question": "Why?", "answer": {"value": "a"}}]', "--column answer=answer.FIELD"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_names_the_location_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_samples(tmp_path, content, name)


@given(
    st.lists(st.text('ab ,;"\n\té', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_csv_round_trip(tmp_path_factory, questions, delimiter):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows([("image", "question"), *(("a.jpg", text) for text in questions)])
    samples = read_samples(tmp_path_factory.mktemp("csv"), buffer.getvalue())
    assert [sample.question for sample in samples] == questions


def test_gqa_record_gets_its_hop_labels(tmp_path):
    record = build_gqa_record("Who?", "cat", steps=("select: mat (1)", "relate: _,on,s (2)", "query: name"))
    (sample,) = read_questions(write_json(tmp_path / "q.json", {"01": record})).examples
    assert sample.id == "01"
    assert sample.image == "cat.jpg"
    assert sample.hops == 1
    assert sample.kind == "open"
    assert sample.steps == 2


def test_aokvqa_settings(tmp_path):
    file = write_json(tmp_path / "q.json", [build_aokvqa_record("a", ["cat"] * 10, difficult=True, image=42)])
    (direct,) = read_questions(file).examples
    assert direct.image == "000000000042.jpg"
    assert not direct.counted
    assert direct.choices is None
    (multiple_choice,) = read_questions(file, multiple_choice=True).examples
    assert multiple_choice.counted
    assert multiple_choice.answers == ("Cat",)


def test_nan_is_a_missing_value(tmp_path):
    (sample,) = read_samples(tmp_path, '{"image": "a", "question": "b", "answer": NaN, "hops": NaN}', "q.jsonl")
    assert sample.answers == ()
    assert sample.hops is None


def test_questions_on_one_image_may_share_an_id():
    samples = read_questions([{"id": "tiles/1.png", "question": text} for text in ("Red?", "Blue?")]).examples
    assert [sample.id for sample in samples] == ["tiles/1.png#1", "tiles/1.png#2"]
    assert {sample.image for sample in samples} == {"tiles/1.png"}


@pytest.mark.parametrize(("answers", "metric"), [(["cat", "kitten"], "normalized"), (["cat"] * 9 + ["pet"], "vqa")])
def test_votes_are_distinguished_from_accepted_answers(answers, metric):
    assert read_questions([{"question": "What?", "answers": answers}]).metric == metric


def test_named_and_unused_columns_are_logged(caplog):
    records = [{"Frage": "Was?", "Bild": "a.jpg", "Truth": "ja", "answer": "draft"}]
    with caplog.at_level("INFO", "hopscope"):
        (sample,) = read_questions(records, columns=["question=frage", "image=Bild", "answer=truth"]).examples
    assert sample.question == "Was?"
    assert sample.image == "a.jpg"
    assert sample.answers == ("ja",)
    assert "question=Frage, image=Bild, answer=Truth); unused, and kept for --by: answer." in caplog.text


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["anser=a"], "did you mean answer"),
        (["answer"], "the role answer has no NAME"),
        (["answer=a", "answer=b"], "--column answer takes one column, got a and b"),
        (["answer=truth"], "has no column truth for the answer"),
    ],
)
def test_invalid_column_options(columns, message):
    with pytest.raises(InputError, match=message):
        read_questions([{"question": "Who?"}], columns=columns)
