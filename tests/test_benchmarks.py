"""The benchmarks are too slow for CI, but must keep up with the names that they use."""

from importlib import import_module
from pathlib import Path

import pytest

from benchmarks.speed.__main__ import line
from benchmarks.speed.timing import Row

ROOT = Path(__file__).parents[1]
MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for path in ROOT.glob("benchmarks/**/*.py")
)


@pytest.mark.parametrize("name", MODULES)
def test_every_benchmark_imports_and_says_what_it_measures(name):
    assert import_module(name).__doc__


def test_a_goal_is_judged_before_rounding():
    assert line(Row("x", 0.5, "peer", 0.99, 2)).endswith("| 2.0× | 2× missed |  |")
    assert "2× met" in line(Row("x", 0.5, "peer", 1.0, 2))
