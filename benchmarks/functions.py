"""Every public function on logits as a multiple of reading its input, beside the fastest peer."""

import argparse
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import peers
import torch
from timing import processor, race

from jaxreject import (
    calibration,
    divergences,
    losses,
    metrics,
    rejectors,
    scores,
    speculative,
    surrogates,
)
from jaxreject._core import library

KEY = jax.random.key(0)


class Case(NamedTuple):
    ours: Callable[..., Any]
    takes: str  # the names of its inputs
    peer: Callable[..., Any] | None = None


def with_last(fn: Callable[..., Any], setting: float) -> Callable[..., Any]:
    return lambda *arrays: fn(*arrays, setting)


CASES = {
    "divergences.kl": Case(divergences.kl, "p q", peers.kl),
    "divergences.bhattacharyya": Case(divergences.bhattacharyya, "p q", peers.bhattacharyya),
    "divergences.bhattacharyya_coefficient": Case(divergences.bhattacharyya_coefficient, "p q"),
    "divergences.renyi": Case(with_last(divergences.renyi, 0.5), "p q", peers.bhattacharyya),
    "divergences.chernoff": Case(divergences.chernoff, "p q"),
    "divergences.total_variation": Case(divergences.total_variation, "p q", peers.total_variation),
    "divergences.jensen_shannon": Case(divergences.jensen_shannon, "p q", peers.jensen_shannon),
    "scores.kl": Case(scores.kl, "p q"),
    "scores.bhattacharyya": Case(with_last(scores.bhattacharyya, 2.0), "p q"),
    "scores.kl_and_bhattacharyya": Case(with_last(scores.kl_and_bhattacharyya, 2.0), "p q"),
    "scores.marginal": Case(scores.marginal, "p loss", peers.marginal),
    "scores.joint": Case(with_last(scores.joint, 2.0), "p loss", peers.joint),
    "scores.expected_error": Case(scores.expected_error, "p q"),
    "scores.least_confidence": Case(scores.least_confidence, "q", peers.least_confidence),
    "scores.error_log_odds": Case(scores.error_log_odds, "q"),
    "scores.gini": Case(scores.gini, "q"),
    "scores.energy": Case(scores.energy, "q", peers.energy),
    "scores.entropy": Case(scores.entropy, "q", peers.entropy),
    "scores.margin": Case(scores.margin, "q"),
    "scores.logit_margin": Case(scores.logit_margin, "q", peers.logit_margin),
    "scores.max_logit_pnorm": Case(scores.max_logit_pnorm, "q"),
    "scores.mutual_information": Case(scores.mutual_information, "ensemble"),
    "losses.zero_one": Case(losses.zero_one, "q"),
    "losses.soft_zero_one": Case(losses.soft_zero_one, "q"),
    "losses.log_loss": Case(losses.log_loss, "q", peers.log_loss),
    "losses.brier": Case(losses.brier, "q"),
    "losses.relative_log_loss": Case(losses.relative_log_loss, "p q"),
    "losses.at_labels": Case(losses.at_labels, "loss labels"),
    "rejectors.predict": Case(with_last(rejectors.predict, False), "q", peers.predict),
    "rejectors.chow": Case(with_last(rejectors.chow, 0.5), "p loss"),
    "rejectors.kl": Case(with_last(rejectors.kl, 0.5), "p q"),
    "rejectors.bhattacharyya": Case(lambda p, q: rejectors.bhattacharyya(p, q, 2.0, 0.5), "p q"),
    "calibration.apply_temperature": Case(with_last(calibration.apply_temperature, 2.0), "q"),
    "calibration.fit_temperature": Case(calibration.fit_temperature, "q labels"),
    "calibration.calibration_error": Case(calibration.calibration_error, "q labels"),
    "surrogates.softmax": Case(surrogates.softmax, "q labels correct"),
    "surrogates.one_vs_all": Case(surrogates.one_vs_all, "q labels correct"),
    "surrogates.gambler": Case(with_last(surrogates.gambler, 2.0), "q labels"),
    "speculative.ideal": Case(with_last(speculative.ideal, 0.5), "p q"),
    "speculative.price_for_rate": Case(with_last(speculative.price_for_rate, 0.1), "few_p few_q"),
    "speculative.diff": Case(speculative.diff, "p q"),
    "speculative.opt": Case(speculative.opt, "p q"),
    "speculative.defer": Case(with_last(speculative.defer, 0.5), "p q correct"),
    "speculative.mixture": Case(with_last(speculative.mixture, 0.5), "p q"),
}


def inputs(rows: int, classes: int) -> dict[str, jax.Array]:
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((2, rows, classes), np.float32)
    p, q = 3 * noise[0], 3 * noise[0] + noise[1]
    arrays = {
        "p": p,
        "q": q,
        "few_p": p[: rows // 16],  # for what sorts each row
        "few_q": q[: rows // 16],
        "ensemble": np.stack([p, q], 1),
        "loss": abs(noise[1]),
        "labels": jax.random.categorical(KEY, p[:, :-1]),
        "correct": np.float32(rng.random(rows) < 0.5),
    }
    return {name: jnp.asarray(x) for name, x in arrays.items()}


@jax.jit
def read(*arrays: jax.Array) -> jax.Array:
    return sum(x.ravel().sum() for x in arrays)


def tensors(*arrays: jax.Array) -> list[torch.Tensor]:
    return [torch.from_numpy(np.array(x)) for x in arrays]


def every_function(rows: int, classes: int, names: list[str], compiled: bool) -> None:
    arrays = inputs(rows, classes)
    print(f"\n| On {rows} x {classes} | ms | Reads | Fastest peer | Its time over ours |")
    print("|---" * 5 + "|")
    for name in names:
        case = CASES[name]
        given = [arrays[x] for x in case.takes.split()]
        calls = {"ours": (case.ours, given), "read": (read, given)}
        if case.peer is not None:
            calls["PyTorch"] = case.peer, tensors(*given)
        if case.peer is not None and compiled:
            calls["torch.compile"] = torch.compile(case.peer), tensors(*given)
        bound = {who: functools.partial(fn, *x) for who, (fn, x) in calls.items()}
        times = race(bound, rounds=5, pause=0.02)
        ours, once = times.pop("ours"), times.pop("read")
        peer = min(times, key=times.get, default="")
        ratio = f"{times[peer] / ours:.2f}" if peer else ""
        print(f"| {name} | {1e3 * ours:.1f} | {ours / once:.1f} | {peer} | {ratio} |", flush=True)


def ratio(name: str, ours: Callable[[], Any], baseline: Callable[[], Any]) -> None:
    times = race({"ours": ours, "baseline": baseline}, rounds=9, pause=0.03)
    print(f"| {name} | {1e3 * times['ours']:.1f} | {times['ours'] / times['baseline']:.2f} |")


def beside_the_kernel() -> None:
    arrays = inputs(256, 50_257)
    p, q, loss = arrays["p"], arrays["q"], arrays["loss"]
    kl, halves = functools.partial(divergences.kl, p, q), (jnp.bfloat16(p), jnp.bfloat16(q))
    ratio("scores.joint, over KL", lambda: scores.joint(p, loss, 2.0), kl)
    ratio("divergences.chernoff, over KL", lambda: divergences.chernoff(p, q), kl)
    ratio("speculative.ideal, over KL", lambda: speculative.ideal(p, q, 0.5), kl)
    ratio("KL on bfloat16, over float32", lambda: divergences.kl(*halves), kl)

    arrays = inputs(20_000, 1000)
    logits, labels = arrays["q"], arrays["labels"]
    fit = functools.partial(calibration.fit_temperature, logits, labels)
    ratio("fit_temperature, over scores.entropy", fit, lambda: scores.entropy(logits))


def accepting(texts: int = 16, drafts: int = 4, words: int = 128_256) -> None:
    arrays = inputs(texts * (drafts + 1), words)
    target = arrays["p"].reshape(texts, -1, words)
    logits = arrays["q"].reshape(texts, -1, words)[:, :-1]
    given = target, logits, jax.random.categorical(jax.random.key(1), logits)
    ours = functools.partial(speculative.accept, *given, key=KEY)
    ratio(
        "speculative.accept, over PyTorch", ours, functools.partial(peers.accept, *tensors(*given))
    )


def through_a_threshold(rows: int = 1_000_000) -> None:
    rng = np.random.default_rng(0)
    given = jnp.asarray(rng.standard_normal(rows, np.float32)), *jnp.float32(rng.random((2, rows)))

    def solved(score: jax.Array, loss: jax.Array, expert_loss: jax.Array) -> jax.Array:
        return metrics.soft_deferral_risk(score, loss, expert_loss, 0.7, 0.05)

    def fixed(score: jax.Array, loss: jax.Array, expert_loss: jax.Array) -> jax.Array:
        deferred = jax.nn.sigmoid((score - 0.5) / 0.05)
        return ((1 - deferred) * loss + deferred * expert_loss).mean()

    gradients = (functools.partial(jax.jit(jax.grad(fn)), *given) for fn in (solved, fixed))
    ratio("The gradient of soft_deferral_risk, over one at a fixed threshold", *gradients)


def main(shape: list[int], only: str, eager: bool) -> None:
    print(f"jax {jax.__version__}, torch {torch.__version__}, {processor()}, {library.describe()}")
    print("\n| Function | ms | Ratio |\n|---|---|---|")
    beside_the_kernel()
    accepting()
    through_a_threshold()
    every_function(*shape, [name for name in CASES if only in name], compiled=not eager)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--shape", type=int, nargs=2, default=[256, 50_257], help="rows and classes"
    )
    parser.add_argument("--only", default="", help="a part of the names of the functions to time")
    parser.add_argument("--eager", action="store_true", help="leave out torch.compile")
    main(**vars(parser.parse_args()))
