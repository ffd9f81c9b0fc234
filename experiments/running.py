"""The options that the experiments share, their loop over draws, and their tables."""

import argparse
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import jax
import numpy as np
from jax.typing import ArrayLike
from matplotlib.figure import Figure


def parser(
    about: str | None, data: str | None = None, draws: bool = False
) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=about)
    if data:
        words = f"{data} (see docs/experiments.md); without it the data is simulated"
        found.add_argument("data", type=Path, nargs="?", help=words)
    if draws:
        words = "folder for the table and the figure (out/experiments)"
        found.add_argument("--out", type=Path, default=Path("out/experiments"), help=words)
    found.add_argument(
        "--quick", action="store_true", help="a small run, only to see that it works"
    )
    return found


def mean_over_draws(trial: Callable[[jax.Array], Sequence[ArrayLike]], draws: int) -> np.ndarray:
    """Of the figures that a trial gives for each of so many keys, in one compiled program."""
    keys = jax.random.split(jax.random.key(0), draws)
    figures = jax.jit(lambda keys: jax.lax.map(trial, keys))(keys)
    return np.mean(figures, -1, np.float64)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def report(stem: Path, text: str, figure: Figure) -> None:
    print(text)
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".md").write_text(text + "\n", "utf-8")
    figure.savefig(stem.with_suffix(".png"), dpi=130)
