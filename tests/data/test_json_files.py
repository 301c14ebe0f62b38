"""Incremental JSON parsing, the layouts of JSON tables, and scene graph files."""

import hashlib
import json
import tracemalloc
from pathlib import Path

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build_gqa_record, build_scene_graph, write_json

from hopscope import InputError, read_questions, read_scene_graphs
from hopscope.data.files import compute_text_sha256
from hopscope.data.json_files import decode_value, iter_members, read_jsonl_log
from hopscope.data.scene_graphs import SceneGraphFile

TEXTS = st.text('a,:"{}[]\\ \né', max_size=4)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=8,
)
DOCUMENTS = st.lists(VALUES, max_size=4) | st.dictionaries(TEXTS, VALUES, max_size=4)


@given(DOCUMENTS, st.sampled_from([None, 0, 2]))
def test_members_equal_those_of_the_parsed_document(document, indent):
    text = f" {json.dumps(document, indent=indent)}\n"
    members = list(iter_members(text, Path("a.json")))
    if isinstance(document, dict):
        assert {member.key: member.value for member in members} == document
    else:
        assert [member.value for member in members] == document
    assert [decode_value(text, member.offset) for member in members] == [member.value for member in members]


@given(DOCUMENTS, st.integers(0, 60), st.sampled_from(["", ",", "}", "]", "1", '"']))
def test_members_reject_exactly_what_json_rejects(document, position, replacement):
    text = json.dumps(document)
    position = 1 + position % len(text)
    text = text[:position] + replacement + text[position + 1 :]
    try:
        expected = json.loads(text)
    except ValueError:
        with pytest.raises(InputError, match=r"a\.json, line 1, column \d+: not valid JSON"):
            list(iter_members(text, Path("a.json")))
    else:
        assert len({member.key for member in iter_members(text, Path("a.json"))}) == len(expected)


@pytest.mark.parametrize("orient", ["records", "columns", "split", "table"])
def test_pandas_json_layouts(tmp_path, orient):
    frame = pandas.DataFrame({"id": ["a", "b"], "question": ["Who?", "What?"], "answer": ["cat", "mat"]})
    frame.to_json(tmp_path / "q.json", orient=orient, **({"index": False} if orient == "table" else {}))
    samples = read_questions(tmp_path / "q.json").examples
    assert [(sample.id, sample.answer) for sample in samples] == [("a", "cat"), ("b", "mat")]


@pytest.mark.parametrize(
    "document",
    [
        {"version": 2, "items": [{"id": "a", "question": "Who?"}, {"id": "b", "question": "What?"}]},
        {"version": 2, "data": {"a": {"question": "Who?"}, "b": {"question": "What?"}}},
        {"id": ["a", "b"], "question": ["Who?", "What?"]},
        {"a": {"question": "Who?"}, "b": {"question": "What?"}},
    ],
)
def test_other_json_layouts(tmp_path, document):
    samples = read_questions(write_json(tmp_path / "q.json", document)).examples
    assert {sample.id: sample.question for sample in samples} == {"a": "Who?", "b": "What?"}


@pytest.mark.slow
def test_limit_parses_only_the_first_records(tmp_path):
    file = write_json(tmp_path / "q.json", {number: build_gqa_record("Who?", "cat") for number in range(20_000)})
    tracemalloc.start()
    dataset = read_questions(file, limit=10)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(dataset.examples) == 10
    assert dataset.sha256 == hashlib.sha256(file.read_bytes()).hexdigest()
    assert peak_bytes < 3 * file.stat().st_size


def test_chunked_hash_equals_the_hash_of_the_whole_text():
    text = "é😀a" * 2**20
    assert compute_text_sha256(text) == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize(
    ("record", "read_file", "message"),
    [
        (build_gqa_record("Who?", "cat"), read_questions, "2 questions have the id 7"),
        (build_scene_graph(["cat"], []), SceneGraphFile, "image 7 has two scene graphs"),
    ],
)
def test_repeated_key_is_an_error(tmp_path, record, read_file, message):
    file = tmp_path / "repeated.json"
    file.write_text(f'{{"7": {json.dumps(record)}, "7": {json.dumps(record)}}}')
    with pytest.raises(InputError, match=message):
        read_file(file)


def test_invalid_scene_graph_does_not_affect_the_others(tmp_path):
    graphs = SceneGraphFile(write_json(tmp_path / "g.json", {"1": build_scene_graph(["cat"], []), "2": {"width": 3}}))
    assert graphs["1"].objects["0"].name == "cat"
    assert graphs.names == {"cat"}
    with pytest.raises(InputError, match="image 2: height"):
        graphs["2"]


def test_real_scene_graphs(real_data):
    graphs = read_scene_graphs(real_data / "gqa/val_sceneGraphs.json")
    assert len(graphs) == 274
    assert sum(not graph.objects for graph in graphs.values()) == 3


def test_only_the_last_line_of_a_log_may_be_truncated(tmp_path):
    log = tmp_path / "log.jsonl"
    log.write_text('{"a": 1}\n{"a": \n\n')
    assert list(read_jsonl_log(log)) == [("line 1", {"a": 1})]
    log.write_text('{"a": \n{"a": 1}\n')
    with pytest.raises(InputError, match="line 1, column 6"):
        list(read_jsonl_log(log))
