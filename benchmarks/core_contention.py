"""Measure KtPrompt's slowdown beside a second process on the same cores: python benchmarks/core_contention.py"""

import subprocess
import sys
import tempfile
import time

from common import GQA, build_config

import hopscope

QUESTION_COUNT = 24


def run_worker():
    """Load the model, wait for a line on standard input, and print the duration of one analysis."""
    config = build_config("engine.response_cache_mb=0")
    hopscope.ask(None, "Ready?", config=config)
    input("ready\n")
    with tempfile.TemporaryDirectory() as run_directory:
        start_time = time.perf_counter()
        hopscope.analyze(GQA.questions, paths="ktprompt", limit=QUESTION_COUNT, config=config, out=run_directory)
        print(time.perf_counter() - start_time)


def measure_slowest_worker(worker_count):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen([sys.executable, __file__, "--worker"], **pipes) for _ in range(worker_count)]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        print(file=worker.stdin, flush=True)
    return max(float(worker.communicate()[0]) for worker in workers)


if __name__ == "__main__":
    if sys.argv[1:] == ["--worker"]:
        run_worker()
    else:
        single_seconds = measure_slowest_worker(1)
        contended_seconds = measure_slowest_worker(2)
        slowdown = contended_seconds / single_seconds
        print(f"alone {single_seconds:.1f} s, beside another {contended_seconds:.1f} s: {slowdown:.1f}x")
