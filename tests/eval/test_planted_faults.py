"""`diagnose` recovers the faults that benchmarks/planted_faults.py plants in a scripted model, on rendered scenes."""

import runpy
from pathlib import Path

import pytest

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/planted_faults.py"))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    return BENCHMARK["build_records"](directory, scene_count=12), directory


@pytest.mark.parametrize("fault", BENCHMARK["FAULTS"])
def test_planted_fault_is_recovered(scenes, scripted_model, fault):
    records, directory = scenes
    recovery = BENCHMARK["measure_recovery"](records, fault, directory)
    assert recovery.planted > 0
    assert recovery.recovered == recovery.planted
    assert recovery.false_alarms == 0
