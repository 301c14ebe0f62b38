"""Reproduce MultiStepGen's Table 1 for the prompted and the trained generator.

    python benchmarks/generator_scores.py DIRECTORY [TRAINING_QUESTIONS REPORT_QUESTIONS_PER_HOP]

The generator is trained on GQA's tuning file, and both are scored on the report file, whose images are different.
Without the two counts, all DVQA questions of both files are used.
"""

import random
import sys

from common import GQA, GQA_TUNING, build_config, create_output_directory, read_json, write_json

import hopscope
from hopscope.backends.models import unload_models
from hopscope.tasks.dvqa import read_dvqa

METRICS = ("bleu_1", "bleu_2", "bleu_3", "bleu_4", "rouge_l", "meteor", "cider")


def write_subset(file, source, examples):
    records = read_json(source.questions)
    return write_json(file, {example.sample.id: records[example.sample.id] for example in examples})


def write_training_file(output_directory, question_count):
    """Write a random sample of the tuning file's DVQA questions."""
    _, examples = read_dvqa(GQA_TUNING.questions)
    random.Random(0).shuffle(examples)
    return write_subset(output_directory / "training.json", GQA_TUNING, examples[:question_count])


def write_report_file(output_directory, count_per_hop):
    """Write a random sample of the report file's DVQA questions, for each hop count."""
    _, examples = read_dvqa(GQA.questions)
    random.Random(0).shuffle(examples)
    selected = []
    for hop_count in (1, 2):
        selected += [example for example in examples if len(example.chain.links) == hop_count][:count_per_hop]
    return write_subset(output_directory / "report.json", GQA, selected)


def print_scores(name, report_file, config):
    result = hopscope.score_generator(report_file, images=GQA.images, config=config)
    write_json(report_file.with_name(f"{name}-scores.json"), result)
    for hops, scores in result["by_hops"].items():
        print(name, hops, scores["n"], *(f"{scores[metric]:.2f}" for metric in METRICS), sep=" | ", flush=True)
    print(f"{name}: {result['errors']} errors, {result['on_training_images']} on training images", flush=True)


def main():
    output_directory = create_output_directory()
    training_count, report_count = map(int, sys.argv[2:]) if sys.argv[2:] else (None, None)
    training_file = write_training_file(output_directory, training_count)
    report_file = write_report_file(output_directory, report_count)
    print("generator", "hops", "n", *METRICS, sep=" | ")
    print_scores("prompted", report_file, build_config())
    model_directory = output_directory / "generator"
    result = hopscope.train_generator(
        training_file, images=GQA_TUNING.images, out=model_directory, config=build_config()
    )
    print(f"trained on {result['n']} questions in {result['steps']} steps, losses {result['losses']}", flush=True)
    unload_models()
    print_scores("trained", report_file, build_config(f"generator.model={model_directory}"))


if __name__ == "__main__":
    main()
