"""Data locations, process timing and output formatting that the benchmark scripts share."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import hopscope


class DataFiles(NamedTuple):
    questions: Path
    images: Path | None


class ProcessCost(NamedTuple):
    seconds: float
    peak_memory_gb: float


DATA_DIRECTORY = Path(os.environ["HOPSCOPE_DATA"])
GQA = DataFiles(DATA_DIRECTORY / "gqa/testdev_balanced_questions.json", DATA_DIRECTORY / "gqa/images")
GQA_TUNING = DataFiles(DATA_DIRECTORY / "gqa/tuning_questions.json", GQA.images)
GQA_SCENE_GRAPHS = DATA_DIRECTORY / "gqa/val_sceneGraphs.json"
AOKVQA = DataFiles(DATA_DIRECTORY / "aokvqa/aokvqa_v1p0_val.json", DATA_DIRECTORY / "aokvqa/val2017")
COCO_IMAGES = DATA_DIRECTORY / "coco/val2014"
POPE = DataFiles(DATA_DIRECTORY / "pope/with_images.jsonl", COCO_IMAGES)
OKVQA = DataFiles(DATA_DIRECTORY / "okvqa/OpenEnded_mscoco_val2014_questions.json", COCO_IMAGES)
OKVQA_ANSWERS = DATA_DIRECTORY / "okvqa/mscoco_val2014_annotations.json"

# One tile for each image, which keeps a benchmark on a CPU short.
IMAGE_SIZE = 512
IMAGE_SIZE_OPTION = ("--set", f"vlm.image_size={IMAGE_SIZE}")

# On Linux a child's peak memory starts at its parent's, so the command runs under a small intermediate process.
_MEASURE_SCRIPT = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def build_config(*overrides):
    """Return the default config at `IMAGE_SIZE`, with `key=value` overrides."""
    return hopscope.load_config(None, [f"vlm.image_size={IMAGE_SIZE}", *overrides])


def measure_python(*arguments, cache_directory):
    """Run Python with `arguments` in a new process, and return its cost, start-up included."""
    command = [sys.executable, "-c", _MEASURE_SCRIPT, sys.executable, *map(str, arguments)]
    environment = os.environ | {"HOPSCOPE_CACHE": str(cache_directory)}
    seconds, max_rss = subprocess.check_output(command, env=environment).split()
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return ProcessCost(float(seconds), int(max_rss) * bytes_per_unit / 1e9)


def measure_command(*arguments, cache_directory):
    """Run the hopscope command line with `arguments` in a new process, and return its cost."""
    return measure_python("-m", "hopscope", *arguments, cache_directory=cache_directory)


def read_json(file):
    return json.loads(file.read_text())


def write_json(file, value):
    file.write_text(json.dumps(value))
    return file


def read_jsonl(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def read_run_rows(run_directory):
    return read_jsonl(run_directory / "predictions.jsonl")


def write_gqa_subset(file, image_slice, source=GQA):
    """Write the questions of `source` whose images are in `image_slice` of its sorted image ids."""
    records = read_json(source.questions)
    image_ids = set(sorted({record["imageId"] for record in records.values()})[image_slice])
    return write_json(file, {key: record for key, record in records.items() if record["imageId"] in image_ids})


def split_by_image(records, image_key, path_prefix):
    """Assign images alternately to a tuning file and a report file, and return the two paths."""
    tuning_images = set(sorted({record[image_key] for record in records})[::2])
    tuning_records = [record for record in records if record[image_key] in tuning_images]
    report_records = [record for record in records if record[image_key] not in tuning_images]
    tuning_file = write_json(Path(f"{path_prefix}-tuning.json"), tuning_records)
    report_file = write_json(Path(f"{path_prefix}-report.json"), report_records)
    return tuning_file, report_file


def split_aokvqa(output_directory):
    return split_by_image(read_json(AOKVQA.questions), "image_id", output_directory / "aokvqa")


def build_direct(instruction):
    """Return the `direct` program with its instruction replaced."""
    program = hopscope.Direct()
    program.predict.signature = program.predict.signature.with_instructions(instruction)
    return program


def print_change(label, change):
    """Print a paired comparison, overall and by hops."""
    lower, upper = change["interval"]
    scores = f"{change['before']:.2f} -> {change['after']:.2f}"
    print(f"{label}: n {change['n']}, {scores}, {change['difference']:+.2f} ({lower:+.1f} to {upper:+.1f})", flush=True)
    for hops, group_change in change.get("by_hops", {}).items():
        print_change(f"  {hops}-hop", group_change)


def create_output_directory(exist_ok=True):
    """Create and return the directory that the first command-line argument names."""
    output_directory = Path(sys.argv[1]).absolute()
    output_directory.mkdir(parents=True, exist_ok=exist_ok)
    return output_directory
