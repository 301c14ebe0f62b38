"""Tests of the disk cache's size limit, background writes and handling of corruption."""

import threading

import pytest

from hopscope.backends.disk_cache import CACHE_VERSION, DiskCache

LARGE_VALUE = bytes(100_000)


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOPSCOPE_CACHE", str(tmp_path))


@pytest.mark.parametrize("corrupt_path", [f"answers-{CACHE_VERSION}", f"answers-{CACHE_VERSION}/cache.db"])
def test_unusable_cache_misses_with_one_warning(corrupt_path, tmp_path, caplog):
    (tmp_path / corrupt_path).parent.mkdir(exist_ok=True)
    (tmp_path / corrupt_path).write_text("not a database" * 100)
    cache = DiskCache("answers")
    cache.put("key", b"value")
    assert cache.get("key") is None
    assert len(caplog.records) == 1


@pytest.mark.parametrize("corrupt_value", [LARGE_VALUE[:100], b"!" + LARGE_VALUE[1:]], ids=["truncated", "changed"])
def test_corrupt_value_is_a_miss(corrupt_value, tmp_path):
    cache = DiskCache("images")
    cache.put("key", LARGE_VALUE)
    cache.flush()
    assert cache.get("key") == LARGE_VALUE
    (file,) = tmp_path.rglob("*.val")
    file.write_bytes(corrupt_value)
    assert cache.get("key") is None
    cache.put("key", LARGE_VALUE)
    assert cache.get("key") == LARGE_VALUE


def test_slow_write_blocks_no_read_and_drops_only_lazy_values():
    cache = DiskCache("images")
    write_started = threading.Event()
    write_released = threading.Event()

    def produce_slowly():
        write_started.set()
        return b"released" if write_released.wait(20) else b"timed out"

    cache.put("slow", produce_slowly)
    assert write_started.wait(20)
    for index in range(300):
        cache.put(f"lazy {index}", lambda: b"lazy")
    cache.put("response", b"paid")
    assert cache.get("other") is None
    assert DiskCache("images").get("response") == b"paid"
    write_released.set()
    cache.flush()
    assert cache.get("slow") == b"released"
    assert cache.get("lazy 0") == b"lazy"
    assert cache.get("lazy 299") is None
    assert cache.get("response") == b"paid"


def test_oldest_values_are_evicted_past_the_size_limit(tmp_path):
    cache = DiskCache("images", size_mb=4)
    for index in range(100):
        cache.put(str(index), LARGE_VALUE)
    cache.flush()
    assert cache.get("0") is None
    assert cache.get("99") == LARGE_VALUE
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.val")) <= 4 * 2**20
