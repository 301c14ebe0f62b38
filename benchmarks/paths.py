"""Score KtPrompt with and without its guides, and the rules alone: python benchmarks/paths.py DIRECTORY [ROW]...

A row is DATA:MODEL:GUIDE, such as questions:1.7B:off. MODEL may also be `rules` or `trained`. Each output line has the
triplet F1, the hop accuracy and, for a model, the samples a second, start-up included.
"""

import sys

from common import DATA_DIRECTORY, GQA, GQA_TUNING, create_output_directory, measure_command, read_json

import hopscope
from hopscope.backends.automaton import RegexAutomaton
from hopscope.heuristics.guides.caption import CaptionGuide
from hopscope.heuristics.relation_extraction import find_relation_sites
from hopscope.tasks.path_metrics import compute_triplet_scores, count_triplets

REPORT_FILES = {
    "questions": DATA_DIRECTORY / "paths/questions_report.jsonl",
    "captions": DATA_DIRECTORY / "paths/captions_report.jsonl",
    "gqa": GQA.questions,
}
TRAINING_FILES = {"captions": DATA_DIRECTORY / "paths/captions_tuning.jsonl", "gqa": GQA_TUNING.questions}
MODELS = {"500M": "HuggingFaceTB/SmolVLM-500M-Instruct"}
MODELS |= {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M", "1.7B")}
ROWS = [f"{data}:rules:on" for data in REPORT_FILES] + [f"{data}:trained:off" for data in TRAINING_FILES]
ROWS += [f"{data}:{model}:{guide}" for data in ("questions", "captions") for model in MODELS for guide in ("on", "off")]
ROWS += ["gqa:500M:on", "gqa:500M:off"]
UNGUIDED_GQA_LIMIT = 500


def extract_triplets_by_rules(sample):
    """Take the shortest caption that the guide allows, then the first parse of each relation in it."""
    caption = sample.caption
    if sample.question:
        pattern = CaptionGuide().pattern(sample.get_path_inputs())
        allowed_captions = pattern and RegexAutomaton(pattern).list_matches(1000)
        caption = min(allowed_captions, key=len) if allowed_captions else f"{sample.question} {sample.answer}"
    return [[options[0] for options in site.readings[0]] for site in find_relation_sites(caption) if site.required]


def score_rules(data_name):
    samples = hopscope.read_questions(REPORT_FILES[data_name]).examples
    counts = [count_triplets(extract_triplets_by_rules(sample), sample.path, not sample.question) for sample in samples]
    correct_hop_count = sum(predicted_count == gold_count for _, predicted_count, gold_count in counts)
    return compute_triplet_scores(counts)["triplet_f1"], 100 * correct_hop_count / len(counts)


def score_model(output_directory, data_name, model_name, guide):
    options = ["--set", f"guide={guide}"]
    if model_name == "trained":
        model_directory = output_directory / f"model-{data_name}"
        arguments = ["train", "triplets", TRAINING_FILES[data_name], "--out", model_directory]
        print(f"trained in {measure_command(*arguments, cache_directory=output_directory / 'cache').seconds:.0f} s")
        options += ["--set", f"triplets.model={model_directory}"]
    else:
        options += ["--set", f"llm.model={MODELS[model_name]}"]
        if data_name == "gqa" and guide == "off":
            options += ["--limit", UNGUIDED_GQA_LIMIT]
    run_directory = output_directory / f"{data_name}-{model_name}-{guide}"
    arguments = ["analyze", REPORT_FILES[data_name], "--paths", "ktprompt", "--out", run_directory, *options]
    cost = measure_command(*arguments, cache_directory=output_directory / f"cache-{run_directory.name}")
    summary = read_json(run_directory / "summary.json")
    return summary["metrics"]["triplet_f1"], summary["hop_accuracy"]["accuracy"], summary["n"] / cost.seconds


def main(output_directory, rows):
    for row in rows:
        data_name, model_name, guide = row.split(":")
        if model_name == "rules":
            figures = score_rules(data_name)
        else:
            figures = score_model(output_directory, data_name, model_name, guide)
        print(row, *(f"{figure:.1f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main(create_output_directory(), sys.argv[2:] or ROWS)
