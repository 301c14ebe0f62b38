"""Compare `best` with `direct` in accuracy and cold-cache time: python benchmarks/best.py NEW_DIRECTORY"""

from common import (
    AOKVQA,
    GQA,
    IMAGE_SIZE_OPTION,
    DataFiles,
    create_output_directory,
    measure_command,
    print_change,
    split_aokvqa,
)

import hopscope


def compare_programs(name, data, output_directory, *options):
    """Evaluate both programs on `data`, each with its own cache, and print the change in score and time."""
    run_directories = []
    durations = []
    for program in ("direct", "best"):
        run_directory = output_directory / f"{name}-{program}"
        arguments = ["eval", data.questions, "--images", data.images, "--program", program, "--out", run_directory]
        cache_directory = output_directory / f"cache-{name}-{program}"
        cost = measure_command(*arguments, *IMAGE_SIZE_OPTION, *options, cache_directory=cache_directory)
        run_directories.append(run_directory)
        durations.append(cost.seconds)
    print_change(name, hopscope.compare(*run_directories)["comparisons"][0])
    print(f"  {durations[0]:.0f} s -> {durations[1]:.0f} s, {durations[1] / durations[0]:.2f}x", flush=True)


def main(output_directory):
    _, aokvqa_report_file = split_aokvqa(output_directory)
    aokvqa = DataFiles(aokvqa_report_file, AOKVQA.images)
    compare_programs("gqa", GQA, output_directory)
    compare_programs("aokvqa", aokvqa, output_directory)
    compare_programs("choice", aokvqa, output_directory, "--multiple-choice")


if __name__ == "__main__":
    main(create_output_directory(exist_ok=False))
