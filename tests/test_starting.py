"""What the commands do to start quickly."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import oracles
import pytest
from numpy.testing import assert_allclose

from jaxreject import deferral, ratio, workflow
from jaxreject._policy import learned, network
from jaxreject._policy.batch import Batch, Settings
from jaxreject._policy.policy import Policy
from jaxreject.ratio import _models, _samples
from jaxreject.workflow._scoring import scored


def python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done


def test_help_and_usage_errors_import_neither_jax_nor_numpy():
    code = """
import contextlib, sys
from jaxreject import cli
for arguments in ("--help", "fit --help"):
    with contextlib.suppress(SystemExit):
        cli.main(arguments.split())
for arguments in ("", "fit m.npy --out r.json", "fit m.npy --cost 1 --out r.json --score no"):
    assert cli.main(arguments.split()) == 2
assert not {"jax", "numpy"} & set(sys.modules)
"""
    assert "error_log_odds" in python("-c", code).stdout


@pytest.mark.parametrize("first, frozen", [("", True), ("import jax", False)])
def test_garbage_is_still_collected_and_another_programs_is_left_alone(first, frozen):
    code = f"""
import gc
{first}
from jaxreject import cli
before = gc.get_freeze_count()
assert cli.main(["compare", "missing.npy"]) == 2
print(gc.isenabled(), gc.get_freeze_count() > before)
"""
    assert python("-c", code).stdout == f"True {frozen}\n"


def test_the_cache_changes_nothing_even_when_damaged(run):
    np.save("m.npy", oracles.outputs()[0])
    workflow.Rejector("entropy", 0.5, 4, "logits").save("r.json")
    command = "apply", "r.json", "m.npy", "--out", "-"
    expected = run(*command)[1:]
    for _ in ("empty", "damaged"):
        done = python("-m", "jaxreject", *command, JAXREJECT_CACHE="kept")
        assert (done.stdout, done.stderr) == (expected[0].replace("\r", ""), expected[1])
        entries = list(Path("kept").glob("*-cache"))
        assert len(entries) > 1
        entries[0].write_bytes(b"cut short")


def test_the_hosts_network_has_the_objective_and_gradient_of_ratio_fit():
    rng = np.random.default_rng(0)
    sample = network.Sample(rng.standard_normal((50, 3)), *rng.random((2, 50)))
    sample = sample._replace(positive=sample[1] / sample[1].mean(), negative=np.ones(50))
    params = rng.standard_normal(5 * _models.HIDDEN + 1) / 2

    def objective(params):
        arrays = network.layers(params)
        z = _models.dense([arrays[:2], arrays[2:]], None, sample.x)[:, 0]
        return (sample.positive * ratio.LOGISTIC.positive(z) + ratio.LOGISTIC.negative(z)).mean()

    value, gradient = jax.jit(jax.value_and_grad(objective))(params)
    assert_allclose(network.loss(params, sample), value, rtol=1e-5)
    assert_allclose(network.gradient(params, sample), gradient, atol=1e-5)


def test_the_host_scales_and_learns_as_the_library_does():
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4000, 3), np.float32) * np.float32([1, 100, 0]) + 5
    chance = 1 / (1 + np.exp(2 - 2 * (x[:, 0] - 5) ** 2))
    loss = np.float32(rng.random(4000) < chance)
    x[0, 1] = -1e9
    for found, expected in zip(
        _samples.prepare_on_host(x)[0], _samples.prepare(x, x)[0], strict=True
    ):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    key, examples = jax.random.key(0), learned.Examples(x, None, loss, None, None)
    fitted = Settings(network=learned.fit_to_losses(examples, Settings(), False, key))
    on_host = learned.score(Batch(logged=x[:, 0], features=x[:, 1:]), fitted)
    by_library = deferral.fit_to_expert(x, loss, 0 * loss, 2.0, key=key).score(x)
    weight = 1 - chance + chance * np.exp(-1 / 2)
    for score in (on_host, by_library):
        assert np.abs(score + np.log(weight / weight.mean()))[1:].mean() < 0.04


@pytest.mark.parametrize("extra", [None, {"mine": np.arange(400.0)}])
def test_scores_on_disk_give_the_same_comparison(monkeypatch, extra):
    expected = workflow.compare(*oracles.outputs(), resamples=9, extra=extra).to_dict()
    monkeypatch.setattr(scored, "MOST_HELD", 0)
    assert workflow.compare(*oracles.outputs(), resamples=9, extra=extra).to_dict() == expected


def test_the_two_learned_scores_are_compiled_once(caplog):
    x = np.random.default_rng(0).standard_normal((77, 3), np.float32)
    examples = learned.Examples(x, None, np.float32(x[:, 0] > 0), None, None)
    fitted = Settings(network=learned.fit_to_losses(examples, Settings(), False, jax.random.key(0)))
    with jax.log_compiles():
        for name in ("learned", "learned_reference"):
            Policy(name, fitted).score(Batch(logged=x[:, 0], features=x[:, 1:]))
    assert caplog.text.count("Finished XLA compilation of jit(_score)") == 1
