"""Time the workbench from an edit to its verdict: python benchmarks/workbench.py NEW_DIRECTORY

It drives the page in Chromium on 100 GQA questions whose images are cached, and compares that with `evaluate` on the
same questions with another edit.
"""

import os
import shutil
import time

from common import GQA_TUNING, build_config, build_direct, create_output_directory, read_json, write_json
from playwright.sync_api import expect, sync_playwright

import hopscope

TIMEOUT_MS = 600_000


def measure_trial(page, instruction, trial_name):
    """Run one trial, and return the seconds until its first result and until its verdict."""
    page.get_by_label("Instruction").fill(instruction)
    start_time = time.perf_counter()
    page.get_by_role("button", name="Run", exact=True).click()
    page.locator("article .response", has_text=trial_name).first.wait_for(timeout=TIMEOUT_MS)
    first_result_seconds = time.perf_counter() - start_time
    page.get_by_role("button", name="Stop").wait_for(state="hidden", timeout=TIMEOUT_MS)
    expect(page.locator(".headline h2")).to_contain_text(trial_name)
    return first_result_seconds, time.perf_counter() - start_time


def main(output_directory):
    os.environ["HOPSCOPE_CACHE"] = str(output_directory / "cache")
    question_file, image_directory = GQA_TUNING
    config = build_config()
    workbench = hopscope.open_workbench(
        question_file, images=image_directory, configs={"default": config}, out=output_directory
    )
    with workbench as url, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(url)
        measure_trial(page, "Answer the question using just one word or phrase.", "trial-1")
        first_seconds, verdict_seconds = measure_trial(
            page, "Reply to the question with one word or phrase.", "trial-2"
        )
        sample_ids = page.evaluate("() => JSON.parse(document.getElementById('data').textContent).sampleIds")
    records = read_json(question_file)
    sample_file = write_json(output_directory / "sample.json", {key: records[key] for key in sample_ids})
    program = build_direct("Give to the question just one word or phrase.")
    start_time = time.perf_counter()
    hopscope.evaluate(sample_file, images=image_directory, program=program, config=config, out=output_directory / "run")
    evaluate_seconds = time.perf_counter() - start_time
    print(
        f"first result {first_seconds:.1f} s, verdict {verdict_seconds:.1f} s, evaluate {evaluate_seconds:.1f} s: "
        f"{verdict_seconds / evaluate_seconds:.2f}x"
    )


if __name__ == "__main__":
    main(create_output_directory(exist_ok=False))
