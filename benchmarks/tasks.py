"""Score OK-VQA and POPE, and time full-size inputs: python benchmarks/tasks.py DIRECTORY [real|large]"""

import gzip
import json
import random
import sys

import pyarrow
from common import (
    COCO_IMAGES,
    DATA_DIRECTORY,
    IMAGE_SIZE_OPTION,
    OKVQA,
    OKVQA_ANSWERS,
    POPE,
    create_output_directory,
    measure_command,
    measure_python,
    read_json,
    write_json,
)
from pyarrow import parquet

VQAV2_QUESTION_COUNT = 214_354
PARQUET_BYTES = 2e9
ROW_GROUP_SIZE = 100  # as on the hub
EXIT_AT_FIRST_ANSWER = """
import os, sys, hopscope
class ExitAtFirstAnswer(hopscope.Direct):
    def forward(self, image, question):
        super().forward(image, question)
        os._exit(0)
hopscope.evaluate(sys.argv[1], program=ExitAtFirstAnswer(), out=sys.argv[2], limit=int(sys.argv[3]))
"""


def benchmark_real_data(output_directory):
    data_arguments = {"okvqa": [OKVQA.questions, "--answers", OKVQA_ANSWERS], "pope": [POPE.questions]}
    for name, data in data_arguments.items():
        arguments = ["eval", *data, "--images", COCO_IMAGES, "--out", output_directory / name, *IMAGE_SIZE_OPTION]
        cost = measure_command(*arguments, cache_directory=output_directory / "cache")
        summary = read_json(output_directory / name / "summary.json")
        figures = {key: summary[key] for key in ("n", "accuracy", "interval", "metrics", "by")}
        print(name, f"{cost.seconds:.0f} s", figures)


def write_vqav2(output_directory):
    """Write questions, annotations and results of VQAv2's size, by repeating the real records under new ids."""
    for part in ("questions", "annotations"):
        records = json.loads(gzip.decompress((DATA_DIRECTORY / f"vqav2/{part}.json.gz").read_bytes()))[part]
        records.sort(key=lambda record: record["question_id"])
        repeated = [records[index % len(records)] | {"question_id": index} for index in range(VQAV2_QUESTION_COUNT)]
        write_json(output_directory / f"{part}.json", {part: repeated})
    results = [{"question_id": record["question_id"], "answer": record["answers"][0]["answer"]} for record in repeated]
    write_json(output_directory / "results.json", results)


def write_parquet(file):
    """Write `PARQUET_BYTES` of real photographs, each made unique by trailing bytes."""
    photos = [photo.read_bytes() for photo in sorted(COCO_IMAGES.iterdir())]
    rng = random.Random(0)

    def build_row_group():
        images = [{"bytes": photo + rng.randbytes(8), "path": None} for photo in rng.sample(photos, ROW_GROUP_SIZE)]
        rows = [{"image": image, "question": "Is it day?", "answer": "yes"} for image in images]
        return pyarrow.Table.from_pylist(rows)

    with parquet.ParquetWriter(file, build_row_group().schema, compression="none") as writer:
        while file.stat().st_size < PARQUET_BYTES:
            writer.write_table(build_row_group())


def print_cost(label, cost):
    print(f"{label}: {cost.seconds:.2f} s, {cost.peak_memory_gb:.2f} GB", flush=True)


def benchmark_large_files(output_directory):
    cache_directory = output_directory / "cache"
    print_cost("--help", measure_command("--help", cache_directory=cache_directory))
    write_vqav2(output_directory)
    arguments = ["score", output_directory / "questions.json", output_directory / "results.json"]
    arguments += ["--answers", output_directory / "annotations.json"]
    print_cost("score VQAv2", measure_command(*arguments, cache_directory=cache_directory))
    parquet_file = output_directory / "images.parquet"
    write_parquet(parquet_file)
    for limit in (200, 10**9):
        arguments = ["-c", EXIT_AT_FIRST_ANSWER, parquet_file, output_directory / f"run-{limit}", limit]
        cost = measure_python(*arguments, cache_directory=output_directory / f"cache-{limit}")
        print_cost(f"first answer, limit {limit}", cost)


if __name__ == "__main__":
    benchmarks = {"real": benchmark_real_data, "large": benchmark_large_files}
    for name in sys.argv[2:] or benchmarks:
        benchmarks[name](create_output_directory())
