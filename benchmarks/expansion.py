"""Reproduce II-MMR's Table 8, the hop increase of expanded questions, and its Table 9, their accuracy.

    python benchmarks/expansion.py DIRECTORY [--count N] [--model NAME] [--without-images]

The rules were tuned on GQA's tuning file and on 1,600 questions of the report file. This uses the others.
"""

import argparse
import random
from collections import defaultdict
from pathlib import Path

from common import DATA_DIRECTORY, GQA, build_config, read_json, write_json

import hopscope
from hopscope.eval.statistics import estimate_paired_change

LEADING_TUNING_QUESTIONS = 600
SAMPLED_TUNING_QUESTIONS = 1000


def sample_report_records(count):
    items = list(read_json(GQA.questions).items())[LEADING_TUNING_QUESTIONS:]
    tuning_records = dict(random.Random(0).sample(items, SAMPLED_TUNING_QUESTIONS))
    report_items = [item for item in items if item[0] not in tuning_records]
    random.Random(0).shuffle(report_items)
    return dict(report_items[:count])


def print_accuracy_change(original_file, expanded_file, config):
    original_rows, expanded_rows = (
        hopscope.evaluate(file, images=GQA.images, config=config, out=file.with_suffix("")).rows
        for file in (original_file, expanded_file)
    )
    expanded_scores = {row["id"]: row["score"] for row in expanded_rows}
    pairs_by_group = defaultdict(list)
    for row in original_rows:
        for group in (str(row["hops"]), "all"):
            pairs_by_group[group].append((row["image"], row["score"], expanded_scores[row["id"]]))
    for group, pairs in sorted(pairs_by_group.items()):
        print("accuracy", group, estimate_paired_change(pairs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--count", type=int, help="the number of questions to sample")
    parser.add_argument("--model", help="the VLM, instead of the default")
    parser.add_argument("--without-images", action="store_true", help="skip the image checks and Table 9")
    arguments = parser.parse_args()
    arguments.directory.mkdir(parents=True, exist_ok=True)
    config = build_config(f"vlm.model={arguments.model}") if arguments.model else build_config()
    records = sample_report_records(arguments.count)
    expanded_file = arguments.directory / "expanded.json"
    summary = hopscope.expand(
        write_json(arguments.directory / "questions.json", records),
        articles=DATA_DIRECTORY / "wikipedia",
        images=None if arguments.without_images else GQA.images,
        out=expanded_file,
        config=config,
    )
    for key in ("n", "tried", "written", "errors", "rejected", "hop_increase"):
        print(key, summary[key], flush=True)
    if not arguments.without_images:
        original_records = {key: records[key] for key in read_json(expanded_file)}
        original_file = write_json(arguments.directory / "original.json", original_records)
        print_accuracy_change(original_file, expanded_file, config)


if __name__ == "__main__":
    main()
