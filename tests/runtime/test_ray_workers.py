"""Running on Ray: the same results as in one process, recovery from a dead worker, and file transfer."""

import shutil
from pathlib import Path

import pytest
import ray
from support import SMALL_VLM, build_gqa_record, read_jsonl, write_json, write_jsonl

import hopscope
from hopscope.runtime.file_transfer import collect_file_bundles, localize_config
from hopscope.runtime.session import describe_models
from hopscope.user_code import load_object

pytestmark = pytest.mark.slow

CRASHING_PROGRAM = """
import os
import signal
from pathlib import Path

import dspy
from constants import ANSWER


class CrashOnce(dspy.Module):
    def forward(self, image, question):
        if question == "5" and not Path({marker_file!r}).exists():
            Path({marker_file!r}).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        image.to_pil()
        return dspy.Prediction(
            answer=ANSWER, worker=os.getpid(), image_path=str(image.path), instruction=question.prompt.instruction
        )
"""


@pytest.fixture(scope="module")
def ray_cluster(private_cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
        yield
        ray.shutdown()


def build_uncached_config(*overrides):
    model = [f"vlm.model={SMALL_VLM}", "vlm.dtype=float32", "vlm.image_size=512"]
    return hopscope.load_config(None, [*model, "engine.response_cache_mb=0", "engine.image_cache_mb=0", *overrides])


def get_results(summary):
    return [{key: row[key] for key in ("answer", "path", "error", "image_sha256")} for row in summary.rows]


def test_two_workers_match_one_process(ray_cluster, photos, tmp_path):
    rows = [{"image": name, "question": "What is this?"} for name in ("cat.jpg", "coffee.jpg", "missing.jpg")]
    data = write_jsonl(tmp_path / "questions.jsonl", rows)

    def evaluate(run_name, *overrides):
        config = build_uncached_config(*overrides)
        return hopscope.evaluate(data, images=photos, out=tmp_path / run_name, program="apcot", config=config)

    assert get_results(evaluate("ray", "ray.workers=2")) == get_results(evaluate("threads"))
    assert evaluate("ray")["errors"] == 1  # a run that Ray started resumes without it


def test_killed_worker_loses_no_row_and_workers_need_no_driver_files(ray_cluster, photos, tmp_path):
    (tmp_path / "constants.py").write_text("ANSWER = 'cat'")
    (tmp_path / "crashing.py").write_text(CRASHING_PROGRAM.format(marker_file=str(tmp_path / "crashed")))
    for number in range(8):
        shutil.copy(photos / "cat.jpg", tmp_path / f"{number}.jpg")
    records = {str(number): build_gqa_record(str(number), "cat", image=str(number % 8)) for number in range(24)}
    summary = hopscope.evaluate(
        write_json(tmp_path / "questions.json", records),
        images=tmp_path,
        out=tmp_path / "run",
        program=f"{tmp_path / 'crashing.py'}:CrashOnce",
        config=build_uncached_config("ray.workers=2"),
    )
    rows = read_jsonl(tmp_path / "run/predictions.jsonl")
    assert (tmp_path / "crashed").exists()
    assert summary["accuracy"] == 100
    assert len(rows) == 24
    assert len({(row["image"], row["outputs"]["worker"]) for row in rows}) == 8  # one worker for each image
    assert not any(Path(row["outputs"]["image_path"]).is_relative_to(tmp_path) for row in rows)
    assert {row["outputs"]["instruction"] for row in rows} == {"Answer the question using a single word or phrase."}


def test_analysis_transfers_scene_graphs_and_needs_only_one_schedulable_worker(ray_cluster, photos, tmp_path):
    objects = {name: {"name": name, "x": 0, "y": 0, "w": 5, "h": 5} for name in ("cat", "mat")}
    graphs = write_json(tmp_path / "graphs.json", {"cat": {"width": 9, "height": 9, "objects": objects}})
    steps = ("select: mat (1)", "relate: _,on,s (2)", "query: name")
    data = write_json(tmp_path / "questions.json", {"1": build_gqa_record("What is on the mat?", "cat", steps=steps)})
    grounder = ["grounder.kind=scene-graph", f"grounder.scene_graphs={graphs}"]
    config = build_uncached_config("ray.workers=2", "ray.num_cpus=2", *grounder)  # the cluster has 2 CPUs in all
    summary = hopscope.analyze(data, paths="program", images=photos, out=tmp_path / "run", config=config)
    assert summary["types"]["visual"]["n"] == 1


def test_transferred_model_directory_has_the_same_identity(tmp_path):
    (tmp_path / "model.safetensors").write_text("weights")
    config = hopscope.load_config(None, [f"vlm.model={tmp_path}"])
    worker_config = localize_config(config, collect_file_bundles(config), Path.read_bytes)
    assert worker_config.vlm.model != config.vlm.model
    assert describe_models(worker_config) == describe_models(config)


def test_user_grounder_is_transferred_with_its_imports(tmp_path):
    source_directory = tmp_path / "source"
    (source_directory / "package").mkdir(parents=True)
    (source_directory / "package/names.py").write_text("NAME = 'mine'")
    (source_directory / "grounder.py").write_text("from package.names import NAME")
    config = hopscope.load_config(None, [f"grounder.kind={source_directory}/grounder.py:NAME"])
    worker_config = localize_config(config, collect_file_bundles(config), Path.read_bytes)
    shutil.rmtree(source_directory)
    assert load_object(worker_config.grounder.kind) == "mine"
