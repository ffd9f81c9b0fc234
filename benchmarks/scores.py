"""KL and Bhattacharyya, their gradient, and AURC, side by side with their peers in one run."""

import functools
import statistics
import threading
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import psutil
import torch
from scipy import special
from timing import CIFAR, once, processor, race

from jaxreject import divergences, logits_from_probs, metrics, scores
from jaxreject._core import library

SHAPES = ((2097152, 10), (32768, 1000), (512, 50257))
ON_GPU = jax.default_backend() == "gpu" and torch.cuda.is_available()


def textbook(log_softmax: Callable, logsumexp: Callable, exp: Callable) -> Callable:
    def both(p: Any, q: Any) -> tuple[Any, Any]:
        a, b = log_softmax(p, -1), log_softmax(q, -1)
        return (exp(a) * (a - b)).sum(-1), -logsumexp((a + b) / 2, -1)

    return both


with_jax = textbook(jax.nn.log_softmax, jax.nn.logsumexp, jnp.exp)
with_scipy = textbook(special.log_softmax, special.logsumexp, np.exp)
with_torch = textbook(torch.log_softmax, torch.logsumexp, torch.exp)


def ours(p: jax.Array, q: jax.Array) -> tuple[jax.Array, jax.Array]:
    return scores.kl_and_bhattacharyya(p, q, 2.0)


def pure(fn: Callable) -> Callable:
    def call(*arrays: jax.Array) -> Any:
        with library.override(library.PURE):
            return fn(*arrays)

    return call


def with_optax(p: jax.Array, q: jax.Array) -> tuple[jax.Array]:
    return (optax.losses.kl_divergence_with_log_targets(*map(jax.nn.log_softmax, (q, p))),)


def gradient(fn: Callable) -> Callable:
    return jax.jit(jax.grad(lambda p, q: sum(x.sum() for x in fn(p, q)), (0, 1)))


def torch_gradient(fn: Callable) -> Callable:
    def run(p: torch.Tensor, q: torch.Tensor) -> tuple[torch.Tensor, ...]:
        p, q = p.detach().requires_grad_(), q.detach().requires_grad_()
        return torch.autograd.grad(sum(x.sum() for x in fn(p, q)), (p, q))

    return run


def tensor(x: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(x).to("cuda" if ON_GPU else "cpu")


def finished(fn: Callable, *arrays: Any) -> Any:
    result = fn(*arrays)
    if ON_GPU:
        torch.cuda.synchronize()
    return result


def contenders() -> dict[str, tuple[Callable, Callable]]:
    """Each function, and how it wants its input."""
    torch.compiler.reset()
    compiled = torch.compile(with_torch, dynamic=False)
    return {
        "jaxreject": (ours, jnp.asarray),
        "jaxreject, pure JAX": (pure(ours), jnp.asarray),
        "torch.compile": (compiled, tensor),
        "PyTorch": (with_torch, tensor),
        "jax.jit": (jax.jit(with_jax), jnp.asarray),
        "SciPy": (with_scipy, np.asarray),
        "jaxreject, KL only": (lambda p, q: (divergences.kl(p, q),), jnp.asarray),
        "optax, KL only": (jax.jit(with_optax), jnp.asarray),
        "One read": (jax.jit(lambda p, q: (p.ravel().sum() + q.ravel().sum(),)), jnp.asarray),
        "Gradient, jaxreject": (gradient(ours), jnp.asarray),
        "Gradient, pure JAX": (pure(gradient(ours)), jnp.asarray),
        "Gradient, torch.compile": (torch_gradient(compiled), tensor),
        "Gradient, jax.jit": (gradient(with_jax), jnp.asarray),
    }


def logits(shape: tuple[int, int], gap: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    noise = np.random.default_rng(0).standard_normal((2, *shape), dtype=np.float32)
    return 3 * noise[0], 3 * noise[0] + gap * noise[1]


def bind(table: dict[str, tuple[Callable, Callable]], data: tuple) -> dict[str, Callable]:
    inputs = {place: [place(x) for x in data] for place in {place for _, place in table.values()}}
    return {k: functools.partial(finished, fn, *inputs[place]) for k, (fn, place) in table.items()}


def peak_megabytes(fn: Callable) -> float:
    """The most that resident memory rises during a warm call, sampled every millisecond."""
    process, done = psutil.Process(), threading.Event()
    seen = [process.memory_info().rss]

    def watch() -> None:
        while not done.is_set():
            seen.append(process.memory_info().rss)
            time.sleep(0.001)

    thread = threading.Thread(target=watch)
    thread.start()
    once(fn)
    done.set()
    thread.join()
    return (max(seen) - seen[0]) / 1e6


def measure(shape: tuple[int, int]) -> dict[str, float]:
    table, data = contenders(), logits(shape)
    calls = bind(table, data)
    first = {name: once(fn) for name, fn in calls.items()}
    warm = race(calls)
    # Near-equal distributions, against the same formulas in float64.
    close = logits((64, shape[1]), gap=1e-3)
    exact = with_scipy(*map(np.float64, close))
    small = {k: fn for k, fn in bind(table, close).items() if not k.startswith(("Grad", "One"))}
    batch = race(small, rounds=51, pause=0)
    print(f"\n| {shape} | ms | Over ours | First call, s | Peak MB | 64 rows, ms | Error |")
    print("|---" * 7 + "|")
    for name, fn in calls.items():
        cells = " | |"
        if name in small:
            found = [x.cpu() if isinstance(x, torch.Tensor) else x for x in small[name]()]
            error = max(
                np.abs(np.asarray(x) / y - 1).max() for x, y in zip(found, exact, strict=False)
            )
            cells = f" {1e3 * batch[name]:.2f} | {error:.0e} |"
        own = (
            "Gradient, jaxreject"
            if "Grad" in name
            else "jaxreject, KL only"
            if "KL" in name
            else "jaxreject"
        )
        print(
            f"| {name} | {1e3 * warm[name]:.0f} | {warm[name] / warm[own]:.2f} "
            f"| {first[name]:.1f} | {peak_megabytes(fn):.0f} |{cells}"
        )
    memory = jax.jit(ours).lower(*data).compile().memory_analysis()
    print(f"\nOur scratch memory, as XLA reports it: {memory.temp_size_in_bytes / 1e6:.0f} MB")
    return warm


def measure_votes() -> None:
    """Saturated probabilities, and votes that are mostly zero."""
    arrays = (np.load(CIFAR / f"{x}.npy") for x in ("human_counts", "resnet110_probs"))
    data = tuple(np.tile(logits_from_probs(x / x.sum(-1, keepdims=True)), (100, 1)) for x in arrays)
    table = dict(list(contenders().items())[:3])
    print("cifar10h, a million rows:", in_turn(table, data))


def in_turn(table: dict[str, tuple[Callable, Callable]], data: tuple) -> str:
    times = race(bind(table, data))
    own = times["jaxreject"]
    return "; ".join(f"{name} {1e3 * x:.0f} ms ({x / own:.2f})" for name, x in times.items())


def measure_aurc(rows: int = 4_000_000) -> None:
    def by_torch(score: torch.Tensor, loss: torch.Tensor) -> torch.Tensor:
        counts = torch.arange(1, rows + 1, device=loss.device)
        return (loss[score.argsort()].cumsum(0) / counts).mean()

    score, draw = np.random.default_rng(0).random((2, rows), dtype=np.float32)
    table = {
        "jaxreject": (metrics.aurc, jnp.asarray),
        "jaxreject, pure JAX": (pure(metrics.aurc), jnp.asarray),
        "PyTorch": (by_torch, tensor),
    }
    print(f"AURC of {rows} rows:", in_turn(table, (score, np.float32(draw < score))))


if __name__ == "__main__":
    print(f"jax {jax.__version__}, torch {torch.__version__}, {processor()}, {library.describe()}")
    results = [measure(shape) for shape in SHAPES]
    for peer in ("torch.compile", "PyTorch", "jax.jit", "SciPy"):
        means = [
            statistics.geometric_mean(x[peer] / x[own] for x in results)
            for own in ("jaxreject", "jaxreject, pure JAX")
        ]
        print(f"Times as fast as {peer}, as a geometric mean: {means[0]:.2f}; pure {means[1]:.2f}")
    if CIFAR.is_dir():
        measure_votes()
    measure_aurc()
