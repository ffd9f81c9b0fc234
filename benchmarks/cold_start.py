"""How long the commands take in a new process, as multiples of importing JAX."""

import argparse
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import CIFAR, processor, race

COMPARE = "compare resnet110_probs.npy --labels labels.npy --reference human_counts.npy"


def python(arguments: list[str], folder: Path, cache: str) -> None:
    environment = os.environ | {"JAXREJECT_CACHE": cache}
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=True
    )


def main(folder: Path, cache: str) -> None:
    calls = {"import jax": functools.partial(python, ["-c", "import jax"], folder, "off")}
    for command in ("--help", COMPARE, "verify", "demo"):
        name, run = command.split()[0], ["-m", "jaxreject", *command.split()]
        calls[name] = functools.partial(python, run, folder, "off")
        if name != "--help":
            calls[f"{name}, cached"] = functools.partial(python, run, folder, cache)
    times = race(calls)
    print(processor(), "\n\n| Command | Seconds | Over importing JAX |\n|---|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {seconds:.1f} | {seconds / times['import jax']:.2f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=CIFAR, help="the cifar10h folder")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args().data, temporary)
