"""Plant one fault at a time in a scripted model, and count how many causes and hops `diagnose` recovers.

Usage: python benchmarks/planted_faults.py OUT

The questions have 1 to 4 hops, on rendered scenes. Those that ask for a color gain a last step that needs knowledge. No
real model is loaded. tests/eval/test_planted_faults.py runs the same code on a few scenes.
"""

import json
import random
import sys
from pathlib import Path
from typing import NamedTuple

import dspy

import hopscope

SCENE_COUNT = 300
FAULTS = ("relation", "hop", "knowledge", "composition", "wording")
FAULTY_RELATION = "connected to"
FAULTY_HOP = 2
OPPOSITE_COLORS = {"red": "green", "blue": "orange", "yellow": "purple"}
OPPOSITE_COLORS |= {opposite: color for color, opposite in OPPOSITE_COLORS.items()}


class Recovery(NamedTuple):
    planted: int
    recovered: int
    unaffected: int
    false_alarms: int


def add_knowledge_step(record):
    color = record["answer"]
    suffix = " Give the opposite of that color on the color wheel."
    step = {
        "question": f"Which color is the opposite of {color} on the color wheel?",
        "answer": OPPOSITE_COLORS[color],
        "type": "beyond-visual",
    }
    for earlier_step in record["steps"][:-1]:
        earlier_step["remaining_question"] += suffix
    return record | {
        "question": record["question"] + suffix,
        "answer": step["answer"],
        "steps": [*record["steps"], step],
    }


def build_records(directory, scene_count):
    """Write one question for each rendered scene, so that a step's text has one hop."""
    scenes = hopscope.render_scenes(count=scene_count, out=directory)
    file = directory / "generated.json"
    hopscope.generate(scenes["scene_graphs"], hops=range(1, 5), per_image=4, out=file)
    generated = {}
    for record in json.loads(file.read_text()).values():
        generated.setdefault(record["imageFile"], []).append(record)
    rng = random.Random(0)
    records = []
    for image, candidates in sorted(generated.items()):
        candidate = rng.choice(sorted(candidates, key=lambda record: record["question"]))
        record = {"image": image, **{key: candidate[key] for key in ("imageId", "question", "answer", "steps")}}
        records.append(add_knowledge_step(record) if record["answer"] in OPPOSITE_COLORS else record)
    return records


def find_planted_cause(fault, steps_by_hop):
    """Return the cause and hop with which `fault` breaks a question that has these unresolved steps."""
    for hop, step in steps_by_hop.items():
        is_visual = step.get("type") != "beyond-visual"
        is_broken = {
            "relation": step.get("relation") == FAULTY_RELATION,
            "hop": hop == FAULTY_HOP and is_visual,
            "knowledge": not is_visual,
        }
        if is_broken.get(fault):
            return "perception" if is_visual else "knowledge", hop
    if fault == "wording" or (fault == "composition" and len(steps_by_hop) > 1):
        return fault, None
    return None, None


class FaultyModel(dspy.Module):
    """Answers from the image's name and the question's text. A wrong answer is one that another question has."""

    def __init__(self, records, fault):
        super().__init__()
        rng = random.Random(0)
        all_answers = sorted({step["answer"] for record in records for step in record["steps"]})
        self.blind_answer = all_answers[0]
        self.responses = {}
        for record in records:
            steps_by_hop = dict(enumerate(record["steps"], start=1))
            questions = [(record["question"], record["answer"], steps_by_hop)]
            for hop, step in steps_by_hop.items():
                later_steps = {later_hop: later for later_hop, later in steps_by_hop.items() if later_hop > hop}
                questions.append((step.get("remaining_question"), record["answer"], later_steps))
                questions.append((step["question"], step["answer"], {hop: step}))
            for question, answer, unresolved_steps in questions:
                cause, _ = find_planted_cause(fault, unresolved_steps)
                wrong_answer = rng.choice([other for other in all_answers if other != answer])
                response = {None: answer, "wording": f"It is {answer}"}.get(cause, wrong_answer)
                self.responses[f"{record['image']} {question}"] = response

    def forward(self, image, question):
        return dspy.Prediction(answer=self.responses[f"{image.path.name} {question}"] if image else self.blind_answer)


def measure_recovery(records, fault, directory):
    program = FaultyModel(records, fault)
    summary = hopscope.diagnose(
        records, images=directory / "images", program=program, out=directory / fault, task="gqa", crops=False
    )
    expected = [find_planted_cause(fault, dict(enumerate(record["steps"], start=1))) for record in records]
    pairs = list(zip(expected, [(row["cause"], row["failed_hop"]) for row in summary.rows], strict=True))
    planted = [planted == found for planted, found in pairs if planted[0]]
    unaffected = [planted != found for planted, found in pairs if not planted[0]]
    return Recovery(len(planted), sum(planted), len(unaffected), sum(unaffected))


def main():
    directory = Path(sys.argv[1])
    records = build_records(directory, SCENE_COUNT)
    for fault in FAULTS:
        print(fault, measure_recovery(records, fault, directory), flush=True)


if __name__ == "__main__":
    main()
