"""Download the test models at pinned revisions, and link them into a private Hugging Face cache.

    python tests/pinned_models.py [CACHE_DIRECTORY]

In that cache each model's `main` branch is its pinned revision. The tests run offline on it, so a model that is missing
from `REVISIONS` fails to load.
"""

import sys
from pathlib import Path

from huggingface_hub import snapshot_download

REVISIONS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolVLM-256M-Instruct": "d039ab0d4b9311b617e8ffec1d06c8464364aeb3",
    "HuggingFaceTB/SmolVLM-500M-Instruct": "753c1752602b5e739af7a7fa6947a635051897a3",
    "distilbert/distilgpt2": "2290a62682d06624634c1f46a6ad5be0f47f38aa",
    "facebook/detr-resnet-50": "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "google/flan-t5-small": "0fc9ddf78a1e988dac52e2dac162b0ede4fd74ab",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
TOKENIZER_ONLY_MODELS = {"google-bert/bert-base-uncased"}


def download_model(model, revision):
    patterns = ["*.json", "*.txt", "*.model", "*.jinja"]
    if model not in TOKENIZER_ONLY_MODELS:
        patterns.append("*.safetensors")
    return Path(snapshot_download(model, revision=revision, allow_patterns=patterns, ignore_patterns=["*/*"]))


def link_snapshot(snapshot, revision, cache_directory):
    source_directory = snapshot.parents[1]
    target_directory = cache_directory / source_directory.name
    (target_directory / "refs").mkdir(parents=True)
    (target_directory / "refs/main").write_text(revision)
    for entry in source_directory.iterdir():
        if entry.name != "refs":
            (target_directory / entry.name).symlink_to(entry)


if __name__ == "__main__":
    for model_name, model_revision in REVISIONS.items():
        model_snapshot = download_model(model_name, model_revision)
        if sys.argv[1:]:
            link_snapshot(model_snapshot, model_revision, Path(sys.argv[1]))
