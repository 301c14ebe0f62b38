"""Snapshots from the Hugging Face Hub."""

import huggingface_hub
import pytest
from support import SMALL_VLM

from hopscope.backends.hub import download_snapshot


@pytest.mark.slow
def test_cached_snapshot_needs_no_network_request(monkeypatch):
    directory = download_snapshot(SMALL_VLM, None, "*.json")
    network_calls = []
    monkeypatch.setattr(huggingface_hub.HfApi, "repo_info", lambda *args, **_: network_calls.append(args))
    download_snapshot.cache_clear()
    assert download_snapshot(SMALL_VLM, None, "*.json") == directory
    assert network_calls == []
