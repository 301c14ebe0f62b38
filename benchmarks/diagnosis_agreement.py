"""Export real failures with their probes and without their causes, so that another model can label them.

Usage: python benchmarks/diagnosis_agreement.py OUT [AOKVQA_FILE]

AOKVQA_FILE has A-OKVQA records with `steps`. The built-in model is too small to write them, so without it every cause
on A-OKVQA is `unknown` or `wording`. The script writes OUT/failures.jsonl, and the causes to OUT/failures_key.json.
"""

import json
import random
import sys
from collections import Counter
from itertools import groupby

from common import AOKVQA, GQA, build_config, create_output_directory, read_json, write_json

import hopscope
from hopscope.core.diagnosis import FAILURE_CAUSES

FAILURES_PER_DATA_SET = 30
GQA_IMAGE_SLICE = slice(3, 17)  # after the images of diagnosis_cost.py, whose failures were read during development
GQA_QUESTIONS_PER_IMAGE = 6


def write_gqa_sample(file):
    rng = random.Random(0)
    records = sorted(read_json(GQA.questions).items(), key=lambda item: item[1]["imageId"])
    groups = [list(group) for _, group in groupby(records, key=lambda item: item[1]["imageId"])]
    sample = {}
    for group in groups[GQA_IMAGE_SLICE]:
        sample |= rng.sample(group, min(len(group), GQA_QUESTIONS_PER_IMAGE))
    return write_json(file, sample)


def describe_failure(row, image_directory):
    probe_keys = ("kind", "hop", "question", "gold", "answer")
    return {
        "id": row["id"],
        "image": str((image_directory / row["image"]).absolute()),
        "question": row["question"],
        "gold_answers": row.get("gold_answers", [row["gold"]]),
        "answer": row["answer"],
        "steps_left_out": row["diagnosis"]["steps_left_out"],
        "probes": [{key: probe[key] for key in probe_keys} for probe in row["diagnosis"]["probes"]],
    }


def main():
    output_directory = create_output_directory()
    data_sets = {
        "aokvqa": (sys.argv[2] if len(sys.argv) > 2 else AOKVQA.questions, AOKVQA.images),
        "gqa": (write_gqa_sample(output_directory / "gqa.json"), GQA.images),
    }
    lines = []
    causes = {}
    for name, (questions, images) in data_sets.items():
        summary = hopscope.diagnose(questions, images=images, config=build_config(), out=output_directory / name)
        failures = [row for row in summary.rows if row.get("cause") in FAILURE_CAUSES]
        sample = random.Random(0).sample(failures, min(len(failures), FAILURES_PER_DATA_SET))
        print(
            f"{name}: {len(sample)} of {len(failures)} failures,",
            dict(Counter(row["cause"] for row in sample)),
            flush=True,
        )
        lines += [json.dumps(describe_failure(row, images)) + "\n" for row in sample]
        causes |= {row["id"]: row["cause"] for row in sample}
    (output_directory / "failures.jsonl").write_text("".join(lines))
    write_json(output_directory / "failures_key.json", causes)


if __name__ == "__main__":
    main()
