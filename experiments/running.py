"""The options that the experiments share, and their tables."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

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


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def report(stem: Path, text: str, figure: Figure) -> None:
    print(text)
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".md").write_text(text + "\n", "utf-8")
    figure.savefig(stem.with_suffix(".png"), dpi=130)
