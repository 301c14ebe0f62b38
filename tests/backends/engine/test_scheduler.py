"""Prefix reuse, preemption, length limits and out-of-memory recovery under continuous batching."""

import random
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
import torch
from engines import QUESTIONS, build_request, create_engine, generate_token_ids, resolve_checkpoint
from tiny_models import save_tiny_model

from hopscope.backends.concurrency import StoppedError
from hopscope.backends.engine.kv_cache import KVCachePool
from hopscope.backends.engine.model_runner import ModelRunner
from hopscope.data.image_loader import LazyImage
from hopscope.errors import ImageError, InputError, ModelError

pytestmark = pytest.mark.slow


def limit_batch_tokens(monkeypatch, max_token_count):
    run_batch = ModelRunner.run_batch

    def run_limited_batch(runner, batch, output_indices):
        if len(batch.tokens) > max_token_count:
            raise torch.OutOfMemoryError
        return run_batch(runner, batch, output_indices)

    monkeypatch.setattr(ModelRunner, "run_batch", run_limited_batch)


def test_eviction_and_preemption_do_not_change_tokens(tiny_llava, images):
    rng = random.Random(0)
    prompts = [" ".join(rng.choices(QUESTIONS, k=rng.randint(1, 30))) for _ in range(60)]
    requests = [build_request(rng.choice(images), prompt, max_tokens=60) for prompt in prompts]
    large_engine = create_engine(tiny_llava)
    small_engine = create_engine(tiny_llava, memory_mb=1, step_tokens=700)
    assert generate_token_ids(small_engine, requests) == generate_token_ids(large_engine, requests)
    assert small_engine.decoder.computed_token_count > large_engine.decoder.computed_token_count


def test_stopped_requests_are_aborted_and_others_finish(tiny_llava):
    decoder = create_engine(tiny_llava).decoder
    stop_event = threading.Event()
    kept_future, *stopped_futures = (Future() for _ in range(20))
    decoder.add_request(build_request("Hi"), kept_future)
    for number, future in enumerate(stopped_futures):
        decoder.add_request(build_request(f"{number} " + "word " * 20, stop_event=stop_event), future)
    decoder.step()
    stop_event.set()
    for _ in range(20):
        decoder.step()
    assert {type(future.exception(timeout=0)) for future in stopped_futures} == {StoppedError}
    assert kept_future.exception(timeout=0) is None


def test_shared_prefix_is_computed_once(tiny_llava, images):
    engine = create_engine(tiny_llava)
    requests = [build_request(images[0], "word " * 200 + question, max_tokens=1) for question in QUESTIONS]
    generate_token_ids(engine, requests)
    assert 216 < engine.decoder.computed_token_count < 280


@pytest.mark.parametrize(
    ("invalid_request", "error_class", "message"),
    [
        (build_request(LazyImage.from_bytes(b"junk"), "Hi"), ImageError, "embedded image"),
        (build_request("word " * 5000), InputError, "context length is 2048"),
        (build_request("Hi", regex="("), InputError, "can't compile"),
    ],
    ids=["image", "length", "regex"],
)
def test_invalid_request_does_not_affect_others(invalid_request, error_class, message, tiny_llava, images):
    engine = create_engine(tiny_llava)
    with ThreadPoolExecutor(2) as pool:
        invalid = pool.submit(engine.generate_cached, invalid_request)
        valid = pool.submit(engine.generate_cached, build_request(images[0], "Hi"))
    with pytest.raises(error_class, match=message):
        invalid.result()
    assert len(valid.result().tokens) == 10


def test_completion_past_the_context_length_does_not_affect_others(tmp_path):
    engine = create_engine(resolve_checkpoint(save_tiny_model("gpt2", tmp_path)))
    with ThreadPoolExecutor(2) as pool:
        too_long = pool.submit(engine.generate_cached, build_request("word " * 970, max_tokens=60))
        valid = pool.submit(engine.generate_cached, build_request("Hi", max_tokens=60))
    with pytest.raises(InputError, match="exceed the model's context length of 1024"):
        too_long.result()
    assert len(valid.result().tokens) == 60


def test_prompt_past_the_kv_cache_capacity_names_the_setting(tiny_llava):
    engine = create_engine(tiny_llava, memory_mb=1)
    engine.decoder.model_runner.kv_pool.resize(100)
    engine.decoder._scheduler.reset_cache(100)
    with pytest.raises(InputError, match=r"the capacity is 100. Increase `engine.memory_mb`"):
        engine.generate_cached(build_request("word " * 200))


def test_out_of_memory_reduces_the_token_budget(tiny_llava, images, monkeypatch):
    requests = [build_request(image, question) for image in images for question in QUESTIONS]
    expected = generate_token_ids(create_engine(tiny_llava), requests)
    limit_batch_tokens(monkeypatch, 20)
    assert generate_token_ids(create_engine(tiny_llava), requests) == expected


def test_out_of_memory_at_the_minimum_token_budget_is_an_error(tiny_llava, monkeypatch):
    engine = create_engine(tiny_llava)
    engine.generate_cached(build_request("Load the model"))
    limit_batch_tokens(monkeypatch, 0)
    with pytest.raises(ModelError, match="out of memory even at 16 tokens per step"):
        engine.generate_cached(build_request("Hi"))


def test_kv_cache_pool_that_does_not_fit_is_halved(tiny_llava, images, monkeypatch):
    requests = [build_request(images[0], "Hi")]
    expected = generate_token_ids(create_engine(tiny_llava), requests)
    engine = create_engine(tiny_llava)
    kv_pool = engine.decoder.model_runner.kv_pool
    initial_capacity = kv_pool.capacity
    write = KVCachePool.write

    def write_limited(pool, *arguments):
        if pool.capacity > initial_capacity // 3:
            raise RuntimeError("MPS backend out of memory")
        return write(pool, *arguments)

    monkeypatch.setattr(KVCachePool, "write", write_limited)
    assert generate_token_ids(engine, requests) == expected
    assert kv_pool.capacity == initial_capacity // 4


@pytest.mark.parametrize("architecture", ["llava", "granite"])
def test_seeded_samples_do_not_depend_on_the_batch(architecture, tmp_path):
    engine = create_engine(resolve_checkpoint(save_tiny_model(architecture, tmp_path)))
    requests = [build_request("Hi", temperature=1.0, top_p=0.9, seed=seed) for seed in range(4)]
    batched = generate_token_ids(engine, requests)
    assert len(set(map(tuple, batched))) == 4
    assert [generate_token_ids(engine, [request])[0] for request in requests] == batched


def test_requests_with_a_cached_prefix_run_before_others_evict_it(tiny_llava, images):
    engine = create_engine(tiny_llava)
    decoder = engine.decoder
    decoder.model_runner.kv_pool.resize(500)  # two of the three prompts
    decoder._scheduler.reset_cache(500)
    requests = [build_request(image, "word " * 200, max_tokens=1) for image in images]
    for request in requests:
        engine.generate_cached(request)
    first_pass_count = decoder.computed_token_count
    for request in requests:
        decoder.add_request(request, Future())
    while decoder.has_unfinished_requests:
        decoder.step()
    assert decoder.computed_token_count - first_pass_count < 0.4 * first_pass_count


def test_memory_limit_leaves_memory_for_activations_and_images(tiny_llava):
    kv_pool = create_engine(tiny_llava, memory_mb=4).decoder.model_runner.kv_pool
    engine = create_engine(tiny_llava, memory_mb=4096)
    assert engine.decoder.model_runner.kv_pool.capacity == pytest.approx(kv_pool.capacity * 3072 / 2, rel=0.01)
