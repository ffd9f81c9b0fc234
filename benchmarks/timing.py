"""Side-by-side timing."""

import os
import platform
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

CIFAR = Path(__file__).resolve().parents[2] / "shared" / "data" / "cifar10h"


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return f"{os.cpu_count()} cores of {named[1] if named else platform.processor()}"


def once(fn: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(fn())
    return time.perf_counter() - start


def race(
    contenders: dict[str, Callable[[], Any]], rounds: int = 7, pause: float = 0.2
) -> dict[str, float]:
    """Median warm seconds. Contenders take turns, so a busy spell slows all of them.

    The pause lets the one before stop its threads and free its memory.
    """

    def rested(fn: Callable[[], Any]) -> float:
        time.sleep(pause)
        return once(fn)

    for fn in contenders.values():
        once(fn)
    times = [[rested(fn) for fn in contenders.values()] for _ in range(rounds)]
    return dict(zip(contenders, map(statistics.median, zip(*times, strict=True)), strict=True))
