"""Loading a user's `file.py:object`, and including its code and arguments in a run's identity."""

import dspy
import pytest
from scripted import build_scripted_config
from support import write_jsonl

import hopscope
from hopscope.runtime.program_identity import describe_program
from hopscope.user_code import find_imported_files, resolve_object

PROGRAM_SOURCE = """
import dspy
import utils

import hopscope


class Own(dspy.Module):
    def __init__(self, words=["a"], api_key="sk-secret", scale=1):
        super().__init__()
        self.words = words
        self.api_key = api_key
        self._scale = scale
        self.best = hopscope.Best()

    def forward(self, image, question):
        from lazy.helper import SUFFIX

        return dspy.Prediction(answer=utils.ANSWER + SUFFIX)


def build_program():
    return Own(words=["built"])
"""


def write_program(directory, answer="cat", suffix=""):
    (directory / "lazy").mkdir(parents=True, exist_ok=True)
    (directory / "own.py").write_text(PROGRAM_SOURCE)
    (directory / "utils.py").write_text(f"ANSWER = {answer!r}")
    (directory / "lazy/helper.py").write_text(f"SUFFIX = {suffix!r}")
    return f"{directory}/own.py:Own"


@pytest.fixture
def questions(tmp_path):
    return write_jsonl(tmp_path / "questions.jsonl", [{"question": "Who?", "answer": "cat"}])


@pytest.fixture
def config(monkeypatch):
    return build_scripted_config(monkeypatch, lambda _: "cat")[0]


def test_resolve_object_accepts_a_name_a_reference_or_an_object(tmp_path):
    (tmp_path / "values.py").write_text("SECOND = 2")
    references = ["FIRST", f"{tmp_path}/values.py:SECOND", 3]
    assert [resolve_object(reference, "value", {"first": 1}) for reference in references] == [1, 2, 3]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("frist", "unknown value 'frist': did you mean first"),
        ("{directory}/missing.py:X", "missing.py: no such file"),
        ("{directory}/values.py:X", "values.py: can't load X: AttributeError"),
    ],
)
def test_resolve_object_reports_an_invalid_reference(tmp_path, reference, message):
    (tmp_path / "values.py").touch()
    with pytest.raises(hopscope.InputError, match=message):
        resolve_object(reference.format(directory=tmp_path), "value", {"first": 1})


def test_shadowed_package_is_not_among_the_imported_files(tmp_path, monkeypatch):
    for directory_name in ("shadowed", "first"):
        (tmp_path / directory_name / "shared_package").mkdir(parents=True)
        (tmp_path / directory_name / "shared_package/__init__.py").write_text("from . import helper")
        (tmp_path / directory_name / "shared_package/helper.py").touch()
        monkeypatch.syspath_prepend(tmp_path / directory_name)
    (tmp_path / "main.py").write_text("import json, shared_package")
    names = {file.relative_to(tmp_path).as_posix() for file in find_imported_files(tmp_path / "main.py")}
    assert names == {"main.py", "first/shared_package/__init__.py", "first/shared_package/helper.py"}


@pytest.mark.parametrize(("edit", "file_name"), [({"answer": "dog"}, "utils.py"), ({"suffix": "fish"}, "helper.py")])
def test_edited_import_never_gives_the_old_score(questions, config, tmp_path, edit, file_name):
    reference = write_program(tmp_path)

    def compute_accuracy(run_name):
        return hopscope.evaluate(questions, program=reference, out=tmp_path / run_name, config=config)["accuracy"]

    assert compute_accuracy("run") == 100
    assert compute_accuracy("run") == 100
    write_program(tmp_path, **edit)
    with pytest.raises(hopscope.InputError, match=rf"different run \(program\.code\.{file_name}"):
        compute_accuracy("run")
    assert compute_accuracy("other") == 0
    assert "sk-secret" not in (tmp_path / "run/run.json").read_text()


def test_each_program_of_a_sweep_has_its_own_imports(questions, config, tmp_path):
    correct_program = write_program(tmp_path / "first")
    write_program(tmp_path / "second", "dog")
    renamed_file = (tmp_path / "second/own.py").rename(tmp_path / "second/other.py")
    programs = [correct_program, f"{renamed_file}:Own"]
    result = hopscope.sweep(questions, programs=programs, configs={"scripted": config}, out=tmp_path / "sweep")
    assert [row["accuracy"] for row in result["rows"]] == [100, 0]


@pytest.mark.parametrize("arguments", [{"words": ["b"]}, {"words": {"a": 1}}, {"scale": 2}, {"scale": lambda: 1}])
def test_identity_covers_every_argument(tmp_path, arguments):
    program_class = type(hopscope.load_program(write_program(tmp_path)))
    description = describe_program(program_class(**arguments))
    assert description == describe_program(program_class(**arguments))
    assert description != describe_program(program_class())


@pytest.mark.parametrize("factory_name", ["Own", "build_program"])
def test_arguments_and_submodules_are_saved_without_api_keys(tmp_path, factory_name):
    program = type(hopscope.load_program(write_program(tmp_path)))(words=["x", "y"])
    program.best.reluctance = 0.5
    program.best.predict.demos = [dspy.Example(question="Who?", answer="me")]
    program.best._compiled = True
    file = tmp_path / "program.json"
    hopscope.save_program(program, file)
    loaded = hopscope.load_program(f"{tmp_path}/own.py:{factory_name}", file)
    assert loaded.words == ["x", "y"]
    assert loaded.best.reluctance == 0.5
    assert len(loaded.best.predict.demos) == 1
    assert "sk-secret" not in file.read_text()
