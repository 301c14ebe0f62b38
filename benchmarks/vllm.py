"""Time the local engine against vLLM on the tuning loop, with the same weights, dtype and pixels.

    python benchmarks/vllm.py NEW_DIRECTORY SERVER [ROW...] [OPTION...]

SERVER is a `vllm` executable, or the URL, ending in /v1, of a fresh server that has `SERVER_OPTIONS`. The model is a
SmolVLM. hopscope's side is the whole Python function, with scoring and files. Its requests are then replayed to vLLM,
as `vllm_replay.py` describes. Both sides also run every warm-up and every untimed first run.
"""

import argparse
import atexit
import os
import textwrap
import threading
import time
from collections import defaultdict
from functools import partial
from itertools import islice
from pathlib import Path

import dspy
import psutil
from common import DATA_DIRECTORY, GQA, IMAGE_SIZE, build_direct, read_json, read_jsonl, write_json
from PIL import Image, ImageDraw, ImageFont
from vllm_replay import ReplayServer, record_engine_calls, replay_calls

import hopscope
from hopscope.backends.client.vllm_server import ServerCommand, VllmServer
from hopscope.backends.models import get_shared_engine, unload_models

SERVER_OPTIONS = ["--dtype", "float32", "--max-model-len", "4096", "--trust-request-mm-kwargs"]
ONE_TILE_OPTIONS = {"do_image_splitting": False, "size": {"longest_edge": IMAGE_SIZE}}
INSTRUCTIONS = [
    "Answer the question using a single word or phrase.",
    "Reply with one word or a short phrase.",
    "Give only the answer, in as few words as possible.",
    "Look at the image and answer in one word.",
    "Be brief: a single word is enough.",
    "Respond with a short answer and no explanation.",
]
WORKBENCH_QUESTIONS_PER_IMAGE = 10  # as in the workbench's default sample
WORKBENCH_EDIT_COUNT = 3
PAGE_SIZE = (1700, 2200)
PAGE_QUESTIONS = ["What is the title of this page?", "What is the first word of the text?", "Is there a table?"]
MEMORY_POLL_SECONDS = 0.02


class Comparison:
    """Runs workloads on both sides, and prints a row for each timed one."""

    def __init__(self, arguments, server):
        from arithmetic import measure_peak_flops  # imports torch, which must follow hopscope

        self.arguments = arguments
        self.directory = arguments.output_directory
        self.config = None
        self._server = server
        self._peak_flops = measure_peak_flops()
        self._run_count = 0
        self._peak_rss = 0
        self._records_by_image = defaultdict(dict)
        for question_id, record in read_json(GQA.questions).items():
            self._records_by_image[record["imageId"]][question_id] = record
        threading.Thread(target=self._poll_memory, daemon=True).start()
        print(f"{arguments.model}, float32, peak {self._peak_flops / 1e9:.0f} GFLOP/s")
        print("| Work | Calls | Tokens: necessary, computed | Tiles | hopscope, s | vLLM, s | Ratio |", end="")
        print(" Of the limit | Equal text | Peak MB beyond the model |")

    def load_model(self, *settings, processor_options=None):
        """Load the local model under `settings`, and take its memory as the baseline."""
        from arithmetic import ArithmeticCounter

        self._decoder = None
        unload_models()
        model_settings = [f"vlm.model={self.arguments.model}", "vlm.dtype=float32", "vlm.device=cpu", *settings]
        self.config = hopscope.load_config(None, [*model_settings, f"engine.memory_mb={self.arguments.memory_mb}"])
        self._decoder = get_shared_engine(self.config.vlm, self.config.engine).decoder
        self._counter = ArithmeticCounter(self._decoder)
        self._processor_options = processor_options
        self._baseline_rss = psutil.Process().memory_info().rss

    def write_gqa_questions(self, count, per_image=None):
        """Write questions on unused images. Each image becomes exactly one tile, which neither side resamples."""
        records = {}
        while len(records) < count:
            image_id = min(self._records_by_image)
            limit = min(per_image or count, count - len(records))
            records |= islice(self._records_by_image.pop(image_id).items(), limit)
            image = Image.open(GQA.images / f"{image_id}.jpg").convert("RGB")
            image.resize((IMAGE_SIZE, IMAGE_SIZE)).save(self.directory / f"{image_id}.jpg", quality=90)
        return write_json(self.directory / f"questions-{image_id}.json", records)

    def build_evaluation(self, question_file, program):
        return partial(hopscope.evaluate, question_file, images=self.directory, program=program, config=self.config)

    def run_workloads(self, label, *workloads):
        """Run each workload, which takes `out`, on both sides. Print their total as a row, unless `label` is None."""
        local_seconds = server_seconds = equal_count = 0
        all_calls = []
        initial_token_count = self._decoder.computed_token_count
        self._peak_rss = 0
        for workload in workloads:
            self._run_count += 1
            with record_engine_calls() as calls:
                start_time = time.perf_counter()
                workload(out=self.directory / f"run-{self._run_count}")
                local_seconds += time.perf_counter() - start_time
            peak_megabytes = (self._peak_rss - self._baseline_rss) / 2**20
            replay = replay_calls(self._server, calls, self._processor_options)
            server_seconds += replay.seconds
            equal_count += replay.equal_text_fraction * len(calls)
            all_calls += calls
        counts = self._counter.count_calls(all_calls)
        if label is None:
            return
        limit_seconds = counts["flops"] / self._peak_flops
        token_counts = f"{counts['tokens']}, {self._decoder.computed_token_count - initial_token_count}"
        cells = [label, len(all_calls), token_counts, counts["tiles"], f"{local_seconds:.1f}"]
        cells += [f"{server_seconds:.1f}", f"{server_seconds / local_seconds:.2f}x"]
        cells += [f"{limit_seconds / local_seconds:.0%}", f"{equal_count / len(all_calls):.0%}", round(peak_megabytes)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)

    def _poll_memory(self):
        process = psutil.Process()
        while True:
            self._peak_rss = max(self._peak_rss, process.memory_info().rss)
            time.sleep(MEMORY_POLL_SECONDS)


def compare_sweep(comparison, count):
    programs = [comparison.directory / f"instruction-{index}.json" for index in range(len(INSTRUCTIONS))]
    for instruction, file in zip(INSTRUCTIONS, programs, strict=True):
        hopscope.save_program(build_direct(instruction), file)
    options = {"images": comparison.directory, "programs": programs, "configs": {"local": comparison.config}}
    workload = partial(hopscope.sweep, comparison.write_gqa_questions(count), **options)
    comparison.run_workloads(f"A sweep of {len(programs)} instructions, {count} questions", workload)


def compare_workbench(comparison, count):
    """Time the `evaluate` call of a workbench trial, after a first trial on the same questions."""
    question_file = comparison.write_gqa_questions(count, WORKBENCH_QUESTIONS_PER_IMAGE)
    first_trial, *edits = (comparison.build_evaluation(question_file, build_direct(text)) for text in INSTRUCTIONS)
    comparison.run_workloads(None, first_trial)
    comparison.run_workloads(f"{WORKBENCH_EDIT_COUNT} edits, {count} questions", *edits[:WORKBENCH_EDIT_COUNT])


def compare_program(program, comparison, count):
    workload = comparison.build_evaluation(comparison.write_gqa_questions(count), program)
    comparison.run_workloads(f"GQA `{program}`, {count} questions", workload)


def compare_ktprompt(comparison, count):
    records = read_jsonl(DATA_DIRECTORY / "paths/questions_report.jsonl")
    questions = [{key: record[key] for key in ("id", "question", "answer")} for record in records]
    for name, label, part in [("warm-up", None, questions[-1:]), ("timed", f"KtPrompt, {count} questions", questions)]:
        question_file = write_json(comparison.directory / f"free-{name}.json", part[:count])
        workload = partial(hopscope.analyze, question_file, paths="ktprompt", config=comparison.config)
        comparison.run_workloads(label, workload)


def compare_pages(comparison, count):
    """Time two second programs: one whose prompts also start with the page, and one that has a demo before it."""
    comparison.load_model()
    articles = sorted((DATA_DIRECTORY / "wikipedia").glob("*.txt"))
    questions = []
    for index in range(count):
        text = " ".join(file.read_text(errors="replace") for file in articles[index::count])
        render_page(text).save(comparison.directory / f"page-{index}.jpg", quality=90)
        questions += [{"image": f"page-{index}.jpg", "question": question} for question in PAGE_QUESTIONS]
    evaluate_program = partial(comparison.build_evaluation, write_json(comparison.directory / "pages.json", questions))
    with_demo = hopscope.Direct()
    with_demo.predict.demos = [dspy.Example(question="What is the date of this letter?", answer="3 May 1998")]
    comparison.run_workloads(f"The first program, {count} pages", evaluate_program("direct"))
    comparison.run_workloads("A second program, another instruction", evaluate_program(build_direct(INSTRUCTIONS[1])))
    comparison.run_workloads("A second program, a text demo", evaluate_program(with_demo))


def render_page(text):
    """Fill a page with `text`, so that no tile is blank."""
    page = Image.new("RGB", PAGE_SIZE, "white")
    lines = textwrap.wrap(text, 90)[:48]
    ImageDraw.Draw(page).multiline_text((100, 100), "\n".join(lines), "black", ImageFont.load_default(34), spacing=9)
    return page


# Each row's function, and its default number of questions or pages.
ROWS = {
    "sweep": (compare_sweep, 150),
    "workbench": (compare_workbench, 100),
    "direct": (partial(compare_program, "direct"), 206),
    "apcot": (partial(compare_program, "apcot"), 100),
    "ktprompt": (compare_ktprompt, 100),
    "pages": (compare_pages, 20),
}


def connect_server(arguments):
    """Return the server at the given URL, or start one, which stops when this process ends."""
    if "://" in arguments.server:
        return ReplayServer(arguments.server, os.environ.get("VLLM_API_KEY", "none"), arguments.model)
    command = (arguments.server, "serve", arguments.model, *SERVER_OPTIONS)
    server = VllmServer(ServerCommand(arguments.model, command))
    atexit.register(server.stop)
    return ReplayServer(server.start(), server.api_key, arguments.model)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output_directory", type=lambda path: Path(path).absolute())
    parser.add_argument("server")
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--memory-mb", type=int, default=2560, help="engine.memory_mb (default: %(default)s)")
    for name, (_, count) in ROWS.items():
        parser.add_argument(f"--{name}", type=int, default=count, metavar="COUNT", help="default: %(default)s")
    arguments = parser.parse_args()
    if not set(arguments.rows) <= set(ROWS):
        parser.error(f"the rows are {', '.join(ROWS)}, got {', '.join(arguments.rows)}")
    return arguments


def main(arguments):
    arguments.output_directory.mkdir(parents=True)
    os.environ["HOPSCOPE_CACHE"] = str(arguments.output_directory / "cache")
    comparison = Comparison(arguments, connect_server(arguments))
    comparison.load_model(f"vlm.image_size={IMAGE_SIZE}", processor_options=ONE_TILE_OPTIONS)
    comparison.run_workloads(None, comparison.build_evaluation(comparison.write_gqa_questions(4), "apcot"))
    for name, (compare_row, _) in ROWS.items():
        if name in (arguments.rows or ROWS):
            compare_row(comparison, getattr(arguments, name))


if __name__ == "__main__":
    main(parse_arguments())
