"""A check on a state that has counted many batches, beside the first check on a new one.

Its ids count up. Random ones, such as UUIDs, are scattered over the database and cost more.
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
import timing

from jaxreject import workflow


def main(batches: int, rows: int) -> None:
    rng, numbers = np.random.default_rng(0), itertools.count()

    def batch(rows: int) -> dict[str, np.ndarray]:
        confidence, ids = rng.random(rows), next(numbers) * 10**6 + np.arange(rows)
        return {"confidence": confidence, "correct": rng.random(rows) < confidence, "id": ids}

    rejector = workflow.fit(batch(5000), risk=0.2)
    with tempfile.TemporaryDirectory() as folder:
        old = Path(folder, "old.db")
        for _ in range(batches):
            workflow.evaluate(rejector, batch(rows), state=old)
        new_files = (Path(folder, f"{number}.db") for number in itertools.count())
        checks = {
            "first": lambda: workflow.evaluate(rejector, batch(rows), state=next(new_files)),
            "late": lambda: workflow.evaluate(rejector, batch(rows), state=old),
        }
        times = timing.race(checks, rounds=31, pause=0.02)
        megabytes = old.stat().st_size / 1e6
    print(f"The first check of {rows} rows takes {1e3 * times['first']:.1f} ms")
    print(f"After {batches} batches, {times['late'] / times['first']:.2f} times as long")
    print(f"The state then has {megabytes:.0f} MB, on {timing.processor()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=20_000)
    parser.add_argument("--rows", type=int, default=200)
    main(**vars(parser.parse_args()))
