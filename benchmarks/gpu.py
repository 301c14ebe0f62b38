"""Measure GPU throughput and utilization of `direct`: python benchmarks/gpu.py NEW_DIRECTORY [MODEL...]

It needs no download: the weights are random, and the questions are synthetic, in the shape of GQA's. Without a GPU it
runs tiny models, which shows only that the script works.
"""

import gc
import importlib.metadata
import json
import math
import os
import random
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import skimage.data
import torch
import transformers
from PIL import Image
from random_models import (
    COMPLETION_TOKENS,
    build_llava_1_5_7b,
    build_qwen3_vl_4b,
    build_short_direct,
    save_random_model,
)

import hopscope
from hopscope.backends.models import unload_models

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
DTYPE = "bfloat16" if HAS_GPU else "float32"
IMAGE_COUNT = 400 if HAS_GPU else 2
QUESTIONS_PER_IMAGE = 31 if HAS_GPU else 4
GENERATE_BATCH_SIZE = 64 if HAS_GPU else 4
LAYER_BATCH_SIZE = 32 if HAS_GPU else 2
LAYER_SEQUENCE_LENGTH = 256
MODEL_BUILDERS = {"qwen3_vl_4b": build_qwen3_vl_4b, "llava_1_5_7b": build_llava_1_5_7b}
WORDS = ("man", "dog", "table", "cup", "shirt", "left", "behind", "holding", "wearing", "red", "small", "the", "of")
INSTRUCTION = hopscope.Direct().predict.signature.instructions
PROMPT = "<|im_start|>user\n<|vision_start|><image><|vision_end|>{}\n{}<|im_end|>\n<|im_start|>assistant\n"


def generate_rows(output_directory):
    """Return warm-up rows and benchmark rows. Each image is a different 512x384 crop of one photograph."""
    rng = random.Random(0)
    photo = Image.fromarray(skimage.data.astronaut()).resize((800, 800))
    rows = []
    for image_index in range(IMAGE_COUNT + 1):
        left = image_index % 250
        top = image_index // 250 * 100
        file = output_directory / f"{image_index}.jpg"
        photo.crop((left, top, left + 512, top + 384)).save(file, quality=90)
        for _ in range(QUESTIONS_PER_IMAGE):
            words = [rng.choice(["What is", "Is", "Who is", "Are"]), *rng.choices(WORDS, k=rng.randint(4, 12))]
            rows.append({"image": str(file), "question": " ".join(words) + "?", "answer": "yes"})
    return rows[:QUESTIONS_PER_IMAGE], rows[QUESTIONS_PER_IMAGE:]


def format_prompt(row):
    return PROMPT.format(row["question"], INSTRUCTION)


def measure_seconds(function, warm_up=True):
    if warm_up:
        function()
    if HAS_GPU:
        torch.cuda.synchronize()
    start_time = time.perf_counter()
    function()
    if HAS_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - start_time


@contextmanager
def monitor_gpu():
    """Yield a list that, after the block, describes the GPU's mean utilization and peak memory."""
    descriptions = []
    if not HAS_GPU:
        yield descriptions
        return
    torch.cuda.reset_peak_memory_stats()
    command = ["nvidia-smi", "--id=0", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as monitor:
        try:
            yield descriptions
        finally:
            monitor.terminate()
        readings = [int(line) for line in monitor.stdout if line.strip().isdigit()]
    descriptions.append(f"utilization {statistics.fmean(readings or [math.nan]):.0f}%")
    descriptions.append(f"peak {torch.cuda.max_memory_allocated() / 1e9:.1f} GB")


def print_rate(name, rate, *details):
    print(", ".join([f"  {name}: {rate:.1f} questions a second", *details]), flush=True)


def benchmark_hopscope(model_directory, warm_up_rows, rows):
    """Return hopscope's questions a second, and the number of tokens that it computed."""
    config = hopscope.load_config(None, [f"vlm.model={model_directory}", f"vlm.dtype={DTYPE}", f"vlm.device={DEVICE}"])

    def evaluate_rows(name, run_rows):
        data_file = model_directory / f"{name}.jsonl"
        data_file.write_text("".join(json.dumps(row) + "\n" for row in run_rows))
        summary = hopscope.evaluate(data_file, program=build_short_direct(), config=config, out=model_directory / name)
        assert summary["errors"] == 0

    evaluate_rows("warm-up", warm_up_rows)
    decoder = hopscope.language_model(config.vlm, config.engine).engine.decoder
    initial_token_count = decoder.computed_token_count
    with monitor_gpu() as details:
        rate = len(rows) / measure_seconds(lambda: evaluate_rows("run", rows), warm_up=False)
    print_rate("hopscope", rate, *details)
    return rate, decoder.computed_token_count - initial_token_count


@torch.inference_mode()
def benchmark_transformers(model_directory, rows, hopscope_rate, computed_token_count):
    processor = transformers.AutoProcessor.from_pretrained(model_directory, padding_side="left")
    model = transformers.AutoModelForImageTextToText.from_pretrained(model_directory, dtype=DTYPE, device_map=DEVICE)

    def build_inputs(batch):
        images = [Image.open(row["image"]) for row in batch]
        inputs = processor(text=list(map(format_prompt, batch)), images=images, padding=True, return_tensors="pt")
        return inputs.to(DEVICE, model.dtype)

    inputs = build_inputs(rows[:LAYER_BATCH_SIZE])
    image_inputs = {name: value for name, value in inputs.items() if name.startswith(("pixel", "image"))}
    shape = (LAYER_BATCH_SIZE, LAYER_SEQUENCE_LENGTH, model.config.text_config.hidden_size)
    embeddings = torch.randn(shape, device=DEVICE, dtype=model.dtype)
    seconds_per_image = measure_seconds(lambda: model.get_image_features(**image_inputs)) / LAYER_BATCH_SIZE
    batch_seconds = measure_seconds(lambda: model.get_decoder()(inputs_embeds=embeddings, use_cache=False))
    seconds_per_token = batch_seconds / (LAYER_BATCH_SIZE * LAYER_SEQUENCE_LENGTH)
    limit = len(rows) / (seconds_per_image * IMAGE_COUNT + seconds_per_token * computed_token_count)
    print_rate("the model's layers at full batch", limit, f"hopscope reaches {hopscope_rate / limit:.0%}")

    def generate_two_batches():
        lengths = {"min_new_tokens": COMPLETION_TOKENS, "max_new_tokens": COMPLETION_TOKENS}
        for start in (0, GENERATE_BATCH_SIZE):
            model.generate(**build_inputs(rows[start : start + GENERATE_BATCH_SIZE]), do_sample=False, **lengths)

    with monitor_gpu() as details:
        rate = 2 * GENERATE_BATCH_SIZE / measure_seconds(generate_two_batches)
    speedup = f"hopscope is {hopscope_rate / rate:.1f}x as fast"
    print_rate(f"generate in batches of {GENERATE_BATCH_SIZE}", rate, speedup, *details)


def benchmark_vllm(model_directory, warm_up_rows, rows, hopscope_rate):
    sys.path.append(sys.path.pop(0))  # this directory has a vllm.py, which would shadow the package
    import vllm

    model = vllm.LLM(str(model_directory), dtype=DTYPE, max_model_len=2048, gpu_memory_utilization=0.8)
    sampling_params = vllm.SamplingParams(temperature=0, max_tokens=COMPLETION_TOKENS, ignore_eos=True)

    def generate_answers(batch):
        images = {file: Image.open(file).convert("RGB") for file in {row["image"] for row in batch}}
        prompts = [{"prompt": format_prompt(row), "multi_modal_data": {"image": images[row["image"]]}} for row in batch]
        model.generate(prompts, sampling_params, use_tqdm=False)

    generate_answers(warm_up_rows)
    rate = len(rows) / measure_seconds(lambda: generate_answers(rows), warm_up=False)
    print_rate("vLLM", rate, f"hopscope is {hopscope_rate / rate:.1f}x as fast")


def free_gpu_memory():
    unload_models()
    gc.collect()
    torch.cuda.empty_cache()


def main(output_directory, model_names):
    output_directory.mkdir(parents=True)
    os.environ["HOPSCOPE_CACHE"] = str(output_directory / "cache")
    warm_up_rows, rows = generate_rows(output_directory)
    for name in model_names or MODEL_BUILDERS:
        print(f"{name}{'' if HAS_GPU else ' (tiny)'}: {len(rows)} questions on {IMAGE_COUNT} images", flush=True)
        config, processor = MODEL_BUILDERS[name]([row["question"] for row in rows], is_tiny=not HAS_GPU)
        model_directory = save_random_model(config, processor, output_directory / name, DEVICE)
        free_gpu_memory()
        rate, computed_token_count = benchmark_hopscope(model_directory, warm_up_rows, rows)
        free_gpu_memory()
        benchmark_transformers(model_directory, rows, rate, computed_token_count)
        free_gpu_memory()
        if HAS_GPU and list(importlib.metadata.distributions(name="vllm")):
            benchmark_vllm(model_directory, warm_up_rows, rows, rate)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2:])
