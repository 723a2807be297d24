"""What the bar says, and when it says nothing."""

import os
import re
import subprocess
import sys
import time
from functools import cache, partial

import numba
import numpy as np
import pytest

import linbayes as lb
from linbayes import progress as module
from linbayes.progress import Phase, progress
from linbayes.runtime import thread_map
from tests.catalogue import simulate

MODEL = lb.Regression(*simulate(300, 40, seed=0, nu=3), likelihood=lb.Laplace(), prior=lb.Lasso())
NORMAL = lb.Regression(*simulate(300, 200, seed=0), prior=lb.Ridge())
fitted = cache(partial(lb.sample, NORMAL, seed=0, progressbar=False))
CALLS = {
    "Sampling": lambda **options: lb.sample(MODEL, seed=0, **options),
    "Warming up": lambda **options: lb.find_map(MODEL, **options),
    "Cross-validating": lambda **options: lb.regularization_path(MODEL, [1, 9], 3, **options),
    "Learning curve": lambda **options: lb.learning_curve(NORMAL, [99], repeats=3, **options),
    "Predicting": lambda **options: fitted().predict(np.zeros((500, 200)), **options),
    "Solving": lambda **options: lb.gaussian_posterior(NORMAL.take(range(299)), **options),
}


@pytest.fixture(autouse=True)
def prompt_bar(monkeypatch):
    monkeypatch.setattr(module, "DELAY", 0)
    monkeypatch.setattr(module, "REFRESH", 0.001)


@pytest.mark.parametrize("phase", CALLS)
def test_a_call_has_one_bar_which_can_be_silenced(phase, monkeypatch):
    bars, labels, start = [], set(), Phase.__init__
    monkeypatch.setattr(module, "_draw", lambda phases, finished: bars.append(phases))
    monkeypatch.setattr(Phase, "__init__", lambda *given: (start(*given), labels.add(given[1]))[0])
    CALLS[phase](progressbar=False)
    assert not bars
    CALLS[phase]()
    assert len(bars) == 1
    assert phase in labels


def test_a_phases_total_is_fixed_and_reached(monkeypatch):
    seen, update = {}, Phase.update

    def record(phase, count=1):
        update(phase, count)
        seen.setdefault(phase.label, []).append((phase.done, phase.total))

    monkeypatch.setattr(Phase, "update", record)
    lb.sample(MODEL, seed=0)
    assert {total for _, total in seen["Warming up"]} == {None}
    assert {total for _, total in seen["Sampling"]} == {1000}
    assert seen["Sampling"][-1] == (1000, 1000)


def test_a_prediction_counts_its_rows(monkeypatch):
    post, bars = fitted(), set()
    update = Phase.update
    monkeypatch.setattr(Phase, "update", lambda bar, count: (bars.add(bar), update(bar, count)))
    post.predict(np.zeros((300, 200)))
    assert [(bar.label, bar.done, bar.total) for bar in bars] == [("Predicting", 300, 300)]


def test_phases_in_threads_share_their_callers_bar(capsys):
    def inner(_):
        with progress("Inner", 7, "step"):
            time.sleep(0.2)

    with progress("Outer", 2, "fold"):
        thread_map(inner, range(2), 2)
    written = capsys.readouterr().err
    assert re.search(r"Outer: .* 0/2", written)
    assert "Inner" not in written
    with progress("Outer", show=False):
        thread_map(inner, range(2), 2)
    assert not capsys.readouterr().err


def test_compiling_is_named(capsys):
    module.watch_compiler()
    with progress("Sampling"):
        assert numba.njit(lambda x: sorted(x)[0])(np.array([2.0, 1.0])) == 1
    assert "Compiling" in capsys.readouterr().err


def test_the_environment_can_silence_the_bar():
    code = "import time, linbayes.progress as p\np.DELAY = 0\n"
    code += "with p.progress('Idle'): time.sleep(0.5)"
    run = partial(subprocess.run, [sys.executable, "-c", code], capture_output=True, check=True)
    assert b"Idle" in run().stderr
    assert not run(env=os.environ | {"TQDM_DISABLE": "1"}).stderr
