"""Tests of config files, presets and overrides."""

import pickle

import pytest

import hopscope
from hopscope.config import DEFAULT_MODEL

PRESETS = ["cpu", "gpu", "vllm", "paper", "paper-llava"]


@pytest.mark.parametrize("name", PRESETS)
def test_preset_loads_by_name_and_from_a_file(name, tmp_path):
    file = tmp_path / "custom.toml"
    file.write_text(f'preset = "{name}"\n[vlm]\nimage_size = 99')
    assert hopscope.load_config(file) == hopscope.load_config(name, ["vlm.image_size=99"])
    assert hopscope.load_config(name) != hopscope.Config()


@pytest.mark.parametrize("source", [None, *PRESETS])
def test_image_size_is_unset_by_default(source):
    assert hopscope.load_config(source).vlm.image_size is None


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ([], True),
        (["vlm.dtype=float32"], True),
        ([f"vlm.model={DEFAULT_MODEL}"], False),
        (["vlm.image_size=512"], False),
        (["vlm.backend=vllm", "vlm.url=http://127.0.0.1/v1"], False),
    ],
)
def test_builtin_image_size_applies_only_if_no_model_is_named(overrides, expected):
    config = pickle.loads(pickle.dumps(hopscope.load_config(None, [*overrides, "answerer.model=trained"])))
    assert config.vlm.uses_builtin_image_size is expected
    assert config.get_models()["answerer"].uses_builtin_image_size is expected


def test_answerer_inherits_the_system_prompt():
    config = hopscope.load_config(None, ["vlm.system_prompt=Be exact.", "answerer.model=trained"])
    assert config.get_models()["answerer"].system_prompt == "Be exact."


@pytest.mark.parametrize(
    ("value", "expected"),
    [('"Be exact."', "Be exact."), ('Say "no"', 'Say "no"'), ('"a" or "b"', '"a" or "b"'), ("a=b", "a=b"), ("", None)],
)
def test_override_removes_only_enclosing_quotes(value, expected):
    assert hopscope.load_config(None, [f"vlm.system_prompt={value}"]).vlm.system_prompt == expected


@pytest.mark.parametrize(
    ("source", "overrides", "message"),
    [
        ("vlml", [], "unknown preset 'vlml': did you mean vllm"),
        (None, ["vlm.imagesize=3"], "vlm: unknown setting 'imagesize': did you mean image_size"),
        (None, ["teachr.model=x"], "did you mean teacher"),
        (None, ["vlm.backend=llama_server"], "did you mean llama-server"),
        (None, ["vlm.dtype=bfloat"], "did you mean bfloat16"),
        (None, ["grounder=detectr"], "did you mean detector"),
        (None, ["vlm.backend=openai"], "needs a url"),
        (None, ["vlm.server_arguments=--hf-token hunter2"], "may hold no key"),
        (None, ["vlm.server_arguments=--api_key=hunter2"], "can't set --api-key"),
        (None, ['vlm.server_arguments=["--host", "0.0.0.0"]'], "can't set --host"),
        ("vllm", ["vlm.command=vllm"], "without a url"),
        (None, ["vlm.url=http://localhost:8000/v1"], "needs a backend"),
        (None, ['vlm.extra_body={"top_k": 1}'], "applies only to a server"),
        ("vllm", ['vlm.extra_body={"api_key": "hunter2"}'], "may hold no key"),
        ("vllm", ["vlm.api_key=hunter2"], "did you mean api_key_env"),
        ("vllm", ["vlm.api_key_env=sk-hunter2"], "name of an environment variable"),
        ("vllm", ["vlm.url=http://me:hunter2@localhost/v1"], "no password"),
        ("vllm", ["vlm.url=http://localhost/v1?key=hunter2"], "no password or query"),
    ],
)
def test_invalid_config_is_rejected_without_quoting_a_secret(source, overrides, message):
    with pytest.raises(hopscope.InputError, match=message) as error:
        hopscope.load_config(source, overrides)
    assert "hunter2" not in str(error.value)


def test_literal_values_ignore_case():
    mixed_case = hopscope.load_config(overrides=["grounder=GLIP", "vlm.dtype=Float32"])
    assert mixed_case == hopscope.load_config(overrides=["grounder=glip", "vlm.dtype=float32"])


def test_grounder_file_reference_keeps_its_case():
    assert hopscope.load_config(None, ["grounder=Boxes.py:MyGrounder"]).grounder.kind == "Boxes.py:MyGrounder"
