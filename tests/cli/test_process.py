"""What a process does at its start and its exit."""

import subprocess
import sys

import pytest
from support import write_jsonl

pytestmark = pytest.mark.slow

METRIC_WITH_OPEN_FILE = """
class Log:
    file = open("metric.log", "w")

def score(example, prediction):
    Log.file.write("scored")
    return 1.0
"""
IMPORT_WITHOUT_LEXICON = """
import lemminflect
lemminflect.getAllLemmas = None
import hopscope
hopscope.evaluate, hopscope.sweep, hopscope.optimize, hopscope.report
print("imported")
"""


def test_file_that_user_code_left_open_is_flushed_at_exit(tmp_path):
    (tmp_path / "metric.py").write_text(METRIC_WITH_OPEN_FILE)
    write_jsonl(tmp_path / "data.jsonl", [{"id": "1", "image": "a.jpg", "question": "Who?", "answer": "cat"}])
    write_jsonl(tmp_path / "answers.jsonl", [{"id": "1", "prediction": "cat"}])
    arguments = ["score", "data.jsonl", "answers.jsonl", "--metric", "metric.py:score"]
    subprocess.run([sys.executable, "-m", "hopscope", *arguments], cwd=tmp_path, check=True, capture_output=True)
    assert "scored" in (tmp_path / "metric.log").read_text()


def test_imports_do_not_load_the_lexicon():
    assert subprocess.check_output([sys.executable, "-c", IMPORT_WITHOUT_LEXICON], text=True).strip() == "imported"
