"""Measure an optimizer's gain on questions that it never saw.

    python benchmarks/optimizers.py DIRECTORY EXPERIMENT[:OPTIMIZER[:SEED]]... [OPTIONS]

The seed draws an experiment's training questions and seeds the search. An omitted option keeps its default.
"""

import argparse
import logging
import random
from pathlib import Path
from typing import NamedTuple

from common import (
    AOKVQA,
    DATA_DIRECTORY,
    GQA,
    GQA_TUNING,
    DataFiles,
    build_config,
    create_output_directory,
    print_change,
    read_json,
    write_json,
)

import hopscope
from hopscope.cli.tuning_output import print_optimization
from hopscope.runtime.progress import map_with_progress
from hopscope.tasks.path_metrics import compute_triplet_scores, count_triplets

USER_MODULES = Path(__file__).with_name("user_modules.py")


class Experiment(NamedTuple):
    tuning_data: DataFiles
    report_data: DataFiles
    program: str = "direct"
    model: str = "SmolVLM-500M"


def shuffle_by_image(items, get_image, seed):
    """Return the items grouped by image, with the images in a seeded order."""
    images = sorted(set(map(get_image, items)))
    ranks = {image: rank for rank, image in enumerate(random.Random(seed).sample(images, len(images)))}
    return sorted(items, key=lambda item: ranks[get_image(item)])


def build_aokvqa(output_directory, seed):
    """Tune `direct` on 160 scored questions, and report on those of the other images."""
    scored_records = [record for record in read_json(AOKVQA.questions) if not record["difficult_direct_answer"]]
    records = shuffle_by_image(scored_records, lambda record: record["image_id"], seed)
    tuning_images = {record["image_id"] for record in records[:160]}
    report_records = [record for record in records if record["image_id"] not in tuning_images]
    tuning_file = write_json(output_directory / f"aokvqa-{seed}-tuning.json", records[:160])
    report_file = write_json(output_directory / f"aokvqa-{seed}-report.json", report_records)
    return Experiment(DataFiles(tuning_file, AOKVQA.images), DataFiles(report_file, AOKVQA.images))


def build_gqa(output_directory, seed):
    """Tune a user's one-predictor module on 300 questions, and report on 300 that are the same for every seed."""

    def sample_questions(source, count, sample_seed, name):
        items = shuffle_by_image(read_json(source.questions).items(), lambda item: item[1]["imageId"], sample_seed)
        return DataFiles(write_json(output_directory / name, dict(items[:count])), source.images)

    tuning_data = sample_questions(GQA_TUNING, 300, seed, f"gqa-{seed}-tuning.json")
    return Experiment(tuning_data, sample_questions(GQA, 300, 0, "gqa-report.json"), f"{USER_MODULES}:SimpleAnswerer")


def build_captions(_output_directory, _seed):
    """Tune a user's caption-to-triplets module on 6,000 captions."""
    splits = [DataFiles(DATA_DIRECTORY / f"paths/captions_{split}.jsonl", None) for split in ("tuning", "report")]
    return Experiment(*splits, f"{USER_MODULES}:RelationExtractor", "SmolLM2-360M")


EXPERIMENTS = {"aokvqa": build_aokvqa, "gqa": build_gqa, "captions": build_captions}


def compute_triplet_f1(program, samples, config):
    def count_matches(sample):
        return count_triplets(program(caption=sample.caption).triplets, sample.path, is_caption=True)

    with hopscope.using(config):
        counts = map_with_progress(count_matches, samples, "Report")
    return compute_triplet_scores(counts)["triplet_f1"]


def run_experiment(output_directory, arguments, name, optimizer="auto", seed=0):
    experiment = EXPERIMENTS[name](output_directory, int(seed))
    program_file = output_directory / f"{name}-{optimizer}-{seed}.json"
    config = build_config(f"vlm.model=HuggingFaceTB/{arguments.model or experiment.model}-Instruct")
    has_images = experiment.tuning_data.images is not None
    result = hopscope.optimize(
        experiment.tuning_data.questions,
        images=experiment.tuning_data.images,
        program=experiment.program,
        metric="answer" if has_images else "path",
        optimizer=optimizer,
        seed=int(seed),
        budget=arguments.budget,
        max_cost=arguments.max_cost,
        config=config,
        out=program_file,
    )
    print(f"=== {program_file.stem}")
    print_optimization(result)
    if not result["steps"]:
        return
    programs = hopscope.load_program(experiment.program), hopscope.load_program(experiment.program, program_file)
    report_file, report_images = experiment.report_data
    if has_images:
        run_directories = [output_directory / f"{program_file.stem}-{side}" for side in ("before", "after")]
        for program, run_directory in zip(programs, run_directories, strict=True):
            hopscope.evaluate(report_file, images=report_images, program=program, config=config, out=run_directory)
        print_change("report", hopscope.compare(*run_directories)["comparisons"][0] | {"by_hops": {}})
    else:
        samples = hopscope.read_questions(report_file, limit=arguments.captions).examples
        before, after = (compute_triplet_f1(program, samples, config) for program in programs)
        print(f"report: n {len(samples)}, F1 {before:.1f} -> {after:.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("directory")
    parser.add_argument("experiments", nargs="+")
    parser.add_argument("--budget", type=int)
    parser.add_argument("--max-cost", type=float, default=hopscope.Auto.max_cost)
    parser.add_argument("--model", help="Such as SmolVLM-256M, in place of the experiment's model.")
    parser.add_argument("--captions", type=int, help="The number of captions to report on. The default is all 500.")
    arguments = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("hopscope").setLevel(logging.INFO)
    for specification in arguments.experiments:
        run_experiment(create_output_directory(), arguments, *specification.split(":"))


if __name__ == "__main__":
    main()
