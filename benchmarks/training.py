"""Measure the distilled KtPrompt, and reproduce II-MMR's Table 7: python benchmarks/training.py DIRECTORY"""

from common import (
    AOKVQA,
    GQA,
    GQA_TUNING,
    IMAGE_SIZE_OPTION,
    create_output_directory,
    measure_command,
    print_change,
    read_json,
    split_aokvqa,
)

import hopscope


def run_command(output_directory, *arguments):
    """Run a hopscope command, and return its duration in seconds."""
    return measure_command(*arguments, cache_directory=output_directory / "cache").seconds


def benchmark_triplet_model(output_directory):
    model_directory = output_directory / "triplets"
    run_directory = output_directory / "paths"
    training_seconds = run_command(
        output_directory, "train", "triplets", GQA_TUNING.questions, "--out", model_directory
    )
    options = ["--paths", "ktprompt", "--out", run_directory, "--set", f"triplets.model={model_directory}"]
    analysis_seconds = run_command(output_directory, "analyze", GQA.questions, *options)
    summary = read_json(run_directory / "summary.json")
    figures = {name: round(summary[name]["accuracy"], 2) for name in ("hop_accuracy", "strict_match", "partial_match")}
    rate = summary["n"] / analysis_seconds
    print(f"triplets: trained in {training_seconds:.0f} s, {rate:.0f} questions a second, {figures}", flush=True)


def benchmark_answerers(output_directory):
    tuning_file, report_file = split_aokvqa(output_directory)
    image_options = ["--images", AOKVQA.images, *IMAGE_SIZE_OPTION]
    analysis_directory = output_directory / "hops"
    analysis_options = ["--paths", "apcot", "--out", analysis_directory, "--set", "grounder.kind=vlm"]
    run_command(output_directory, "analyze", report_file, *analysis_options, *image_options)
    for program in ("direct", "cot", "apcot"):
        options = ["--program", program, *image_options]
        model_directory = output_directory / f"answerer-{program}"
        base_run = output_directory / f"{program}-base"
        tuned_run = output_directory / f"{program}-tuned"
        seconds = run_command(output_directory, "train", "answerer", tuning_file, *options, "--out", model_directory)
        run_command(output_directory, "eval", report_file, *options, "--out", base_run)
        options += ["--set", f"answerer.model={model_directory}"]
        run_command(output_directory, "eval", report_file, *options, "--out", tuned_run)
        (change,) = hopscope.compare(base_run, tuned_run, analysis=analysis_directory)["comparisons"]
        print_change(f"{program}, trained in {seconds:.0f} s", change)


if __name__ == "__main__":
    benchmark_triplet_model(create_output_directory())
    benchmark_answerers(create_output_directory())
