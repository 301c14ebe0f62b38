"""Fixtures and session setup that all tests share."""

import ctypes
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
import skimage.data
from hypothesis import settings
from PIL import Image
from support import SMALL_VLM

import hopscope

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

MAX_IDLE_MEMORY_BYTES = 3 * 2**30
MIN_AVAILABLE_MEMORY_BYTES = 10 * 2**30  # for the next test of each worker
M_MMAP_THRESHOLD = -3  # from glibc's malloc.h

ONLINE_ENVIRONMENT = dict(os.environ)
MODEL_CACHE = tempfile.TemporaryDirectory(prefix="hopscope-test-models-")


def pytest_configure(config):
    """Set up the environment before collection imports huggingface_hub and torch, which read it once."""
    if config.getoption("numprocesses"):
        return  # xdist's controller runs no test, and its workers must inherit the online environment
    os.environ |= {"HF_HUB_CACHE": MODEL_CACHE.name, "HF_HUB_OFFLINE": "1"}
    if hasattr(config, "workerinput"):
        os.environ["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // config.workerinput["workercount"]))
    if sys.platform == "linux":
        # glibc maps each large allocation separately, so that an unloaded model frees its memory at once. Huge pages
        # offset the additional page faults.
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**21)
        os.environ["THP_MEM_ALLOC_ENABLE"] = "1"


def pytest_unconfigure():
    MODEL_CACHE.cleanup()


@pytest.fixture(scope="session", autouse=True)
def pinned_models(request):
    """Fill the model cache, but only if a slow test is selected."""
    if any(item.get_closest_marker("slow") for item in request.session.items):
        script = Path(__file__).with_name("pinned_models.py")
        subprocess.run([sys.executable, script, MODEL_CACHE.name], env=ONLINE_ENVIRONMENT, check=True)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOPSCOPE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def unload_models():
    if "torch" in sys.modules and "hopscope.backends.models" in sys.modules:
        sys.modules["hopscope.backends.models"].unload_models()
        trim_heap()


def trim_heap():
    """Return freed memory to the operating system, which glibc does not do by itself."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)


@pytest.fixture(autouse=True)
def limit_resident_memory(request):
    """Keep models loaded between slow tests only while the machine has memory to load more."""
    yield
    if request.node.get_closest_marker("slow"):
        trim_heap()
        is_large = psutil.Process().memory_info().rss > MAX_IDLE_MEMORY_BYTES
        if is_large and psutil.virtual_memory().available < MIN_AVAILABLE_MEMORY_BYTES:
            unload_models()


@pytest.fixture(scope="session")
def real_data():
    directory = os.environ.get("HOPSCOPE_DATA")
    if not directory or not Path(directory).is_dir():
        pytest.skip("HOPSCOPE_DATA does not name the directory of real data")
    return Path(directory)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("photos")
    loaders = {"cat": skimage.data.chelsea, "coffee": skimage.data.coffee, "woman": skimage.data.astronaut}
    for name, load_pixels in loaders.items():
        Image.fromarray(load_pixels()).save(directory / f"{name}.jpg", quality=95)
    return directory


@pytest.fixture(scope="session")
def small_config():
    return hopscope.load_config(overrides=[f"vlm.model={SMALL_VLM}", "vlm.image_size=512"])


@pytest.fixture
def small_model(small_config):
    with hopscope.using(small_config):
        yield


@pytest.fixture
def default_model():
    with hopscope.using():
        yield


@pytest.fixture
def scripted_model(monkeypatch):
    """Replace the default model, which would be downloaded even for a program that never calls it."""
    from scripted import build_scripted_config

    config, _ = build_scripted_config(monkeypatch, lambda _: "yes")
    with hopscope.using(config):
        yield


@pytest.fixture
def color_encoder(monkeypatch):
    """Replace the image encoder of every config, and set it for code that applies none."""
    import dspy
    from scripted import ColorEncoder

    monkeypatch.setattr("hopscope.runtime.session.get_retrieval_encoder", lambda _: ColorEncoder())
    with dspy.context(image_encoder=ColorEncoder()):
        yield
