"""What weights cost, and that calls without them cost no more than in another checkout."""

import argparse
import functools
import importlib
import sys
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from timing import race

import jaxreject

ROWS = 1_000_000


def imported_from(folder: Path) -> Any:
    """A second copy of the package, so that both are timed in turns in one process."""
    for name in [x for x in sys.modules if x.partition(".")[0] == "jaxreject"]:
        del sys.modules[name]
    sys.path.insert(0, str(folder))
    return importlib.import_module("jaxreject")


def calls(jr: Any, score: Any, loss: Any) -> dict[str, Any]:
    return {
        "aurc": functools.partial(jr.metrics.aurc, score, loss),
        "augrc": functools.partial(jr.metrics.augrc, score, loss),
        "deferral_curve": functools.partial(jr.metrics.deferral_curve, score, loss, 1 - loss),
        "for_coverage": functools.partial(jr.thresholds.for_coverage, score, 0.8),
        "for_cost": functools.partial(jr.thresholds.for_cost, score, loss, 0.3),
        "soft_for_coverage": functools.partial(jr.thresholds.soft_for_coverage, score, 0.8, 0.1),
    }


def main(against: Path | None) -> None:
    score, loss, weights = jnp.asarray(np.random.default_rng(0).random((3, ROWS), np.float32))
    own = calls(jaxreject, score, loss)
    other = calls(imported_from(against), score, loss) if against else own
    print("| Function | ms | Over the other checkout | Weighted, over plain |\n|---|---|---|---|")
    for name, call in own.items():
        weighted = functools.partial(call, weights=weights)
        ours, theirs, more = race({"a": call, "b": other[name], "c": weighted}, 21, 0.05).values()
        print(f"| {name} | {1000 * ours:.0f} | {ours / theirs:.2f} | {more / ours:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="a folder that holds another jaxreject")
    main(parser.parse_args().against)
