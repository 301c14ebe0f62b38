"""Fixtures shared by the tests of the local engine."""

import pytest
from engines import resolve_checkpoint
from tiny_models import save_tiny_model

from hopscope.backends.engine.local_engine import unload_engines
from hopscope.data.image_loader import LazyImage


@pytest.fixture(scope="session")
def images(photos):
    """Two landscape photographs of different sizes, and a square one."""
    return [LazyImage.from_path(photos / name) for name in ("cat.jpg", "coffee.jpg", "woman.jpg")]


@pytest.fixture(scope="session")
def tiny_llava(tmp_path_factory):
    return resolve_checkpoint(save_tiny_model("llava", tmp_path_factory.mktemp("llava")))


@pytest.fixture(scope="module", autouse=True)
def unload_models_after_module():
    yield
    unload_engines(keep=())
