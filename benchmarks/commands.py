"""Time every command and its Python function on a small and a large input.

    python benchmarks/commands.py DIRECTORY [WORKLOAD...]

A command runs in a new process, so its time includes imports and loading the model. A function runs in this process,
which has done both. Neither finds a response or an image in a cache. The models are `CONFIG`'s.
"""

import inspect
import json
import math
import os
import random
import shutil
import sys
import time
from dataclasses import dataclass, field, replace
from itertools import cycle, islice

from common import (
    AOKVQA,
    DATA_DIRECTORY,
    GQA,
    GQA_SCENE_GRAPHS,
    GQA_TUNING,
    IMAGE_SIZE,
    create_output_directory,
    measure_command,
    read_json,
    read_run_rows,
    write_json,
)
from PIL import Image

import hopscope

CONFIG = f"""
[vlm]
model = "HuggingFaceTB/SmolVLM-256M-Instruct"
image_size = {IMAGE_SIZE}
"""
SUITE = """
data.gqa = {{ path = "{questions}", images = "images" }}
programs.direct = "direct"
backends.local = "config.toml"
"""
GQA_QUESTION_COUNT = 2853
PHOTO = min(GQA.images.glob("n*.jpg"))
FUNCTION_NAMES = {"eval": "evaluate", "run": "run_suite"}
OBJECT_NAMES = "man woman dog car table sky tree cup chair shirt road window bag hat bus cake horse sign plate boat"


@dataclass(frozen=True)
class Invocation:
    """A command with its positional arguments and options. An `out` option is relative to a scratch directory."""

    command: str
    arguments: list = field(default_factory=list)
    options: dict = field(default_factory=dict)

    def relocate_output(self, directory):
        if "out" not in self.options:
            return self
        return replace(self, options=self.options | {"out": directory / self.options["out"]})

    @property
    def function(self):
        return getattr(hopscope, FUNCTION_NAMES.get(self.command, self.command.replace("-", "_").replace(" ", "_")))

    @property
    def parameter_names(self):
        return inspect.signature(self.function).parameters.keys()

    def build_argv(self, config_file):
        argv = self.command.split()
        for argument in self.arguments:
            argv += argument if isinstance(argument, list) else [argument]
        for name, value in self.options.items():
            flag = "--program" if name == "programs" else f"--{name}"
            for item in value if isinstance(value, list) else [value]:
                argv += [flag, item]
        return [*argv, "--config", config_file] if self.parameter_names & {"config", "configs"} else argv

    def measure_function(self, config, cache_directory):
        os.environ["HOPSCOPE_CACHE"] = str(cache_directory)
        options = {"file": self.options["out"]} if self.command.startswith("save-") else dict(self.options)
        if "config" in self.parameter_names:
            options["config"] = config
        elif "configs" in self.parameter_names:
            options["configs"] = {"local": config}
        start_time = time.perf_counter()
        self.function(*self.arguments, **options)
        return time.perf_counter() - start_time


class InputFactory:
    """Writes input files of any size, by repeating the real records."""

    def __init__(self, directory):
        self.directory = directory
        self.image_directory = directory / "images"
        self.image_directory.mkdir(parents=True)
        self.large_photo = directory / "phone.jpg"
        Image.open(PHOTO).resize((4032, 3024)).save(self.large_photo, quality=92)
        self._photos = sorted([*GQA.images.iterdir(), *AOKVQA.images.iterdir()])
        self._records = list(read_json(GQA_TUNING.questions).values())
        random.Random(0).shuffle(self._records)

    def write_questions(self, count, per_image=30):
        """Pair real questions with other photographs, so that few calls repeat."""
        file = self.directory / f"questions-{count}-{per_image}.json"
        if file.exists():
            return file
        for image_index in range(math.ceil(count / per_image)):
            link = self.image_directory / f"{image_index}.jpg"
            if not link.exists():
                link.symlink_to(self._photos[image_index % len(self._photos)].absolute())
        records = enumerate(islice(cycle(self._records), count))
        return write_json(file, {index: record | {"imageId": index // per_image} for index, record in records})

    def write_run(self, count, answer, per_image=30):
        """Write a run of a constant answer, with a prompt of typical length in each row."""
        run_directory = self.directory / f"run-{count}-{answer}-{per_image}"
        if run_directory.exists():
            return run_directory
        program = type("Constant", (hopscope.Direct,), {"forward": lambda *_, **__: {"answer": answer}})()
        question_file = self.write_questions(count, per_image)
        hopscope.evaluate(question_file, images=self.image_directory, program=program, out=run_directory)
        call = {"prompt": [["user", "[image]" + "word " * 20]], "output": answer, "truncated": False}
        lines = [json.dumps(row | {"calls": [call]}) + "\n" for row in read_run_rows(run_directory)]
        (run_directory / "predictions.jsonl").write_text("".join(lines))
        return run_directory

    def write_suite(self, count):
        file = self.directory / f"suite-{count}.toml"
        file.write_text(SUITE.format(questions=self.write_questions(count).name))
        return file

    def write_submissions(self, count):
        """Write one A-OKVQA submission for each of its two settings."""
        directories = []
        for setting in ("direct_answer", "multiple_choice"):
            directory = self.directory / f"{setting}-{count}"
            directory.mkdir(exist_ok=True)
            write_json(directory / "submission.json", {index: {setting: "cat"} for index in range(count)})
            directories.append(directory)
        return directories


def build_workloads(factory):
    """Return, by workload name, its input sizes and a function from a size to an `Invocation`."""
    questions = factory.write_questions
    images = {"images": factory.image_directory}
    row_counts = (GQA_QUESTION_COUNT // 10, GQA_QUESTION_COUNT * 10)
    photos = {"0.3 MP": PHOTO, "12 MP": factory.large_photo}
    question = "Is the table on the left?"
    search = images | {"optimizer": "random-search", "program": "direct", "holdout": 15}

    def write_run_pair(size):
        return [factory.write_run(size, "yes"), factory.write_run(size, "no")]

    def on_questions(command, **options):
        return lambda size: Invocation(command, [questions(size)], options)

    def on_aokvqa(command, **options):
        return lambda size: Invocation(command, [AOKVQA.questions], options | {"images": AOKVQA.images, "limit": size})

    return {
        "demo": ((6,), lambda size: Invocation("demo", [], {"out": "demo.html"})),
        "check": ((1,), lambda size: Invocation("check")),
        "ask": (photos, lambda size: Invocation("ask", [photos[size], question])),
        "prompts": (photos, lambda size: Invocation("prompts", [photos[size], question])),
        "ground": ((2, 20), lambda size: Invocation("ground", [PHOTO, OBJECT_NAMES.split()[:size]])),
        "save-program": ((1,), lambda size: Invocation("save-program", ["apcot"], {"out": "saved.json"})),
        "score": (row_counts, lambda size: Invocation("score", [questions(size), factory.write_run(size, "yes")])),
        "compare": (row_counts, lambda size: Invocation("compare", write_run_pair(size))),
        "report": (row_counts, lambda size: Invocation("report", write_run_pair(size), {"out": "report.html"})),
        "report-images": (
            (120, 12_000),
            lambda size: Invocation("report", [factory.write_run(size, "yes", per_image=1)], {"out": "report.html"}),
        ),
        "merge-submissions": (
            (1145, 67_020),
            lambda size: Invocation("merge-submissions", [factory.write_submissions(size)], {"out": "merged.json"}),
        ),
        "analyze-program": (row_counts, on_questions("analyze", paths="program", out="run")),
        "save-bank": ((1,), lambda size: Invocation("save-bank", [], {"out": "bank.jsonl"})),
        "export": ((1,), lambda size: Invocation("export", ["direct"], {"out": "exported"})),
        "render-scenes": ((100, 1000), lambda size: Invocation("render-scenes", [], {"count": size, "out": "scenes"})),
        "eval": ((10, 150), on_questions("eval", **images, out="run")),
        "sweep": ((3, 30), on_questions("sweep", **images, programs=["direct", "cot"], out="sweep")),
        "run": ((10, 100), lambda size: Invocation("run", [factory.write_suite(size)], {"out": "suite"})),
        "diagnose": ((3, 30), on_questions("diagnose", **images, out="run")),
        "analyze-ktprompt": ((5, 50), on_questions("analyze", paths="ktprompt", out="run")),
        "analyze-apcot": ((1, 6), on_aokvqa("analyze", paths="apcot", out="run")),
        "optimize": (
            (45, 200),
            lambda size: Invocation(
                "optimize", [questions(60, per_image=15)], search | {"budget": size, "out": "tuned.json"}
            ),
        ),
        "generate": (
            (3, 30),
            lambda size: Invocation("generate", [GQA_SCENE_GRAPHS], {"hops": 1, "limit": size, "out": "set.json"}),
        ),
        "expand": ((5, 50), on_questions("expand", articles=DATA_DIRECTORY / "wikipedia", out="expanded.json")),
        "score-generator": ((10, 100), on_questions("score-generator")),
        "train-answerer": ((1, 4), on_aokvqa("train answerer", epochs=1, out="model")),
        "train-triplets": ((20,), on_questions("train triplets", epochs=1, out="model")),
        "train-generator": ((10, 100), on_questions("train generator", **images, epochs=1, out="model")),
    }


def main(output_directory, selected_names):
    factory = InputFactory(output_directory / "inputs")
    workloads = build_workloads(factory)
    config_file = factory.directory / "config.toml"
    config_file.write_text(CONFIG)
    config = hopscope.load_config(config_file)
    warm_cache_directory = output_directory / "cache"
    Invocation("check").measure_function(config, warm_cache_directory)
    scratch_directory = output_directory / "scratch"
    print("| Workload | Size | Command, s | Function, s | Peak GB |")
    for name in selected_names or workloads:
        sizes, build_invocation = workloads[name]
        for size in sizes:
            invocation = build_invocation(size)
            # A model is probed only at its first load on a machine.
            shutil.copytree(
                warm_cache_directory,
                scratch_directory / "cache",
                ignore=shutil.ignore_patterns("responses-*", "images-*"),
            )
            argv = invocation.relocate_output(scratch_directory / "command").build_argv(config_file)
            cost = measure_command(*argv, cache_directory=scratch_directory / "cache")
            function_invocation = invocation.relocate_output(scratch_directory / "function")
            function_seconds = function_invocation.measure_function(config, output_directory / f"cache-{name}-{size}")
            figures = f"{cost.seconds:.1f} | {function_seconds:.1f} | {cost.peak_memory_gb:.1f}"
            print(f"| {name} | {size} | {figures} |", flush=True)
            shutil.rmtree(scratch_directory)


if __name__ == "__main__":
    main(create_output_directory(), sys.argv[2:])
