"""Short runs of the seeded simulations in benchmarks/variance.py."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

pytestmark = pytest.mark.slow
UNEVEN_SIZES = [38] + [2] * 31
EVEN_SIZES = [1] * 100


@pytest.fixture(scope="module")
def simulation():
    return SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/variance.py")))


@pytest.mark.parametrize("repeat_count", [1, 5])
def test_coverage_with_38_percent_of_the_questions_on_one_image(simulation, repeat_count):
    coverage, _ = simulation.measure_coverage(UNEVEN_SIZES, 1500, repeat_count=repeat_count)
    assert 0.93 <= coverage <= 0.98


def test_repeats_narrow_the_interval_of_a_noisy_program(simulation):
    widths = [simulation.measure_coverage(EVEN_SIZES, 20, repeat_count=count)[1] for count in (1, 5)]
    assert widths[1] < 0.75 * widths[0]


def test_five_equal_programs_rarely_get_a_verdict(simulation):
    assert 0.02 <= simulation.measure_verdict_rate(EVEN_SIZES, 800, program_count=5) <= 0.06


def test_large_gain_among_five_programs_gets_a_verdict(simulation):
    assert simulation.measure_verdict_rate(EVEN_SIZES, 200, gain=0.25, program_count=5) >= 0.9
