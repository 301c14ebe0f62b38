"""Builders for test data, and small helpers that the test modules share."""

import json
import time

from typer.testing import CliRunner

from hopscope.cli import app

SMALL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SMALL_LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def write_jsonl(file, rows):
    file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return file


def read_jsonl(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def write_json(file, value):
    file.write_text(json.dumps(value))
    return file


def build_gqa_program(*steps):
    """Build a GQA program from "operation: argument" strings, each depending on the one before."""
    parts = [step.split(": ", 1) for step in steps]
    return [
        {"operation": name, "argument": argument, "dependencies": [] if name == "select" else [index - 1]}
        for index, (name, argument) in enumerate(parts)
    ]


def build_gqa_record(question, answer, image="cat", steps=("select: cat (1)", "query: name"), balanced=True):
    return {
        "question": question,
        "answer": answer,
        "imageId": image,
        "isBalanced": balanced,
        "semantic": build_gqa_program(*steps),
    }


def build_aokvqa_record(question_id, answers, difficult=False, image=1):
    return {
        "question_id": question_id,
        "image_id": image,
        "question": "What animal is this?",
        "choices": ["dog", "Cat", "cow", "cow"],
        "correct_choice_idx": 1,
        "direct_answers": answers,
        "difficult_direct_answer": difficult,
    }


def build_scene_graph(names, relations):
    """Build a GQA scene graph. `relations` holds (subject index, relation, object index) triples."""
    objects = {
        str(n): {"name": name, "x": 20 * n, "y": 0, "w": 15, "h": 50, "relations": []} for n, name in enumerate(names)
    }
    for subject_index, relation, object_index in relations:
        objects[str(subject_index)]["relations"].append({"name": relation, "object": str(object_index)})
    return {"width": 200, "height": 100, "objects": objects}


def wait_until(predicate, timeout=30.0):
    """Poll `predicate` and return its first truthy result. Raise TimeoutError after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        result = predicate()
        if result:
            return result
        time.sleep(0.02)
    raise TimeoutError(f"{predicate} was still false after {timeout} seconds")
