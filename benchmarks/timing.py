"""Side-by-side timing."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax


def once(fn: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(fn())
    return time.perf_counter() - start


def race(contenders: dict[str, Callable[[], Any]], rounds: int = 5) -> dict[str, float]:
    """Median warm seconds. Contenders take turns, so a busy spell slows all of them."""
    for fn in contenders.values():
        once(fn)
    times = [[once(fn) for fn in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, map(statistics.median, zip(*times, strict=True)), strict=True))
