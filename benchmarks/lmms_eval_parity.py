"""Check that hopscope sends lmms-eval's prompts and visual tokens, and gives its scores for the same responses.

    python -m venv lmms && lmms/bin/pip install lmms-eval==0.7.3 Levenshtein
    python benchmarks/lmms_eval_parity.py DIRECTORY lmms/bin/python

Both harnesses read the same files in the hub's layout (`hub_datasets.py`). The model is a tiny random Qwen3-VL, whose
number of visual tokens follows the image's resolution. The exit status is 1 if anything differs.
"""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import transformers
from hub_datasets import build_cases, get_data_file, write_repositories
from random_models import build_qwen3_vl_4b, build_short_direct, save_random_model

import hopscope
from hopscope.eval.prompts import trace_prompts

IMAGE_MARKUP = re.compile(r"<image \d>|<\|vision_start\|><image><\|vision_end\|>")


def run_lmms_eval(cases, output_directory, lmms_python):
    """Return lmms-eval's requests and score for each task. The result is kept in `output_directory`."""
    output_file = output_directory / "lmms-reference.json"
    if not output_file.exists():
        write_repositories(cases, output_directory / "hub")
        save_random_model(*build_qwen3_vl_4b([], is_tiny=True), output_directory / "model")
        input_file = output_directory / "responses.json"
        inputs = {case.lmms_task: {"responses": case.responses, "metric": case.lmms_metric} for case in cases}
        input_file.write_text(json.dumps(inputs))
        script = Path(__file__).absolute().with_name("lmms_eval_reference.py")
        command = [lmms_python, script, output_directory / "model", input_file, output_file]
        # MathVista's task builds an OpenAI client on import, which the fixed responses never make it call.
        environment = os.environ | {"HF_HUB_OFFLINE": "1", "OPENAI_API_KEY": "unused"}
        subprocess.run(command, cwd=output_directory / "hub", env=environment, check=True)
    return json.loads(output_file.read_text())


def render_prompts(data_file, config):
    """Return the prompt of `direct` for each sample id, after the chat template."""
    program = build_short_direct()
    prompts = {}
    with hopscope.using(config):
        for example in hopscope.load_devset(data_file):
            _, (call,) = trace_prompts(program, lambda example=example: program(**example.inputs()))
            prompts[example.id] = call["text"]
    return prompts


def compare_without_positions(row, prompt, request, tokenizer):
    """Compare the words and the visual tokens of two prompts that put their images at different positions."""
    differences = []
    words, expected_words = (IMAGE_MARKUP.sub(" ", text).split() for text in (prompt, request["prompt"]))
    if words != expected_words:
        differences.append(f"{row['id']}: words {words}, expected {expected_words}")
    visual_tokens = row["usage"]["input_tokens"] - len(tokenizer.tokenize(prompt)) + prompt.count("<image>")
    if visual_tokens != request["visual_tokens"]:
        differences.append(f"{row['id']}: {visual_tokens} visual tokens, expected {request['visual_tokens']}")
    return differences


def compare_case(case, expected, output_directory, config):
    """Return a description of each difference from lmms-eval's `expected` results."""
    data_file = get_data_file(case, output_directory / "hub")
    run_directory = output_directory / "runs" / case.lmms_task
    rows = hopscope.evaluate(data_file, program=build_short_direct(), config=config, out=run_directory).rows
    prompts = render_prompts(data_file, config)
    tokenizer = transformers.AutoTokenizer.from_pretrained(config.vlm.model)
    differences = []
    for row, request in zip(rows, expected["requests"], strict=True):
        if case.is_interleaved_only_in_hopscope:
            differences += compare_without_positions(row, prompts[row["id"]], request, tokenizer)
        elif prompts[row["id"]] != request["prompt"]:
            differences.append(f"{row['id']}: prompt {prompts[row['id']]!r}, expected {request['prompt']!r}")
        elif row["usage"]["input_tokens"] != request["input_tokens"]:  # equal text, so the visual tokens differ
            differences.append(
                f"{row['id']}: {row['usage']['input_tokens']} tokens, expected {request['input_tokens']}"
            )
    prediction_file = run_directory / "fixed-responses.json"
    prediction_file.write_text(json.dumps({row["id"]: text for row, text in zip(rows, case.responses, strict=True)}))
    summary = hopscope.score(data_file, prediction_file)
    score = summary["metrics"][case.hopscope_metric] if case.hopscope_metric else summary["accuracy"]
    expected_score = case.lmms_scale * expected["score"]
    if not math.isclose(score, expected_score, abs_tol=0.01):
        differences.append(f"score {score:.2f}, expected {expected_score:.2f}")
    return differences


def main(output_directory, lmms_python):
    output_directory.mkdir(parents=True, exist_ok=True)
    cases = build_cases()
    reference = run_lmms_eval(cases, output_directory, lmms_python)
    settings = [f"vlm.model={output_directory / 'model'}", "vlm.dtype=float32", "engine.response_cache_mb=0"]
    config = hopscope.load_config(None, settings)  # a cached response would report no tokens
    failure_count = 0
    for case in cases:
        expected = reference[case.lmms_task]
        try:
            differences = compare_case(case, expected, output_directory, config)
        except hopscope.HopscopeError as error:
            differences = [str(error)]
        visual_tokens = [request["visual_tokens"] for request in expected["requests"]]
        status = "DIFFERENT" if differences else "equal"
        print(f"{case.lmms_task}: {status}; visual tokens {visual_tokens}, score {expected['score']:.3f}", flush=True)
        for difference in differences:
            print(f"  {difference}")
        failure_count += bool(differences)
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).absolute(), Path(sys.argv[2]).absolute()))
