"""Time and peak memory of `jaxreject compare` on two 4 GB files, and on a tenth of the rows."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

IN_MEMORY = """
import json, numpy, jaxreject
arrays = (numpy.load(name + ".npy") for name in ("model", "labels", "reference"))
print(json.dumps(jaxreject.workflow.compare(*arrays).to_dict()))
"""
FROM_FILES = "-m jaxreject compare model.npy --labels labels.npy --reference reference.npy --json"


def write(folder: Path, rows: int, classes: int) -> None:
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=rows)
    np.save(folder / "labels.npy", labels)
    header = {"descr": "<f4", "fortran_order": False, "shape": (rows, classes)}
    for name, signal in (("model", 1.1), ("reference", 1.3)):
        with (folder / f"{name}.npy").open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for part in np.array_split(labels, 400):
                logits = rng.random((part.size, classes), dtype=np.float32)
                logits[np.arange(part.size), part] = rng.normal(signal, 0.2, part.size)
                (20 * logits - 10).tofile(file)


def run(folder: Path, *arguments: str) -> tuple[dict, float, float]:
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *arguments], cwd=folder, stdout=subprocess.PIPE
    ) as child:
        figures = json.loads(child.stdout.read())["scores"]
        usage = os.wait4(child.pid, 0)[2]
    return figures, time.perf_counter() - start, usage.ru_maxrss / 1e6


def main(classes: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for rows in (10**8 // classes, 10**9 // classes):
            write(folder, rows, classes)
            figures, seconds, peak = run(folder, *FROM_FILES.split())
            print(f"{rows} x {classes}: {seconds:.1f} s, peak {peak:.2f} GB", flush=True)
        print("Same figures as in memory:", figures == run(folder, "-c", IN_MEMORY)[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=1000)
    main(parser.parse_args().classes)
