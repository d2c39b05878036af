"""The time and peak memory that `fedbandit check` takes for a table, and for one of ten times the rows.

With --one-pass, those of `fedbandit simulate` for one sequential pass over such tables, at one site.

python -m benchmarks.table [--rows 10000000]
python -m benchmarks.table --one-pass --rows 900000
"""

import argparse
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tests.support.commands import command, write_file

_BLOCK = 100_000


def measure(folder: Path, rows: int, one_pass: bool) -> tuple[float, float]:
    """CPU seconds and peak MB, for 20 sites and 50 arms; in one pass, for one site and 2 arms."""
    random, (sites, arms) = np.random.default_rng(0), (1, 2) if one_pass else (20, 50)
    with (folder / "log.csv").open("w") as table:
        table.write("site,arm,reward\n")
        for start in range(0, rows, _BLOCK):
            size = min(_BLOCK, rows - start)
            cells = (
                random.integers(0, sites, size).tolist(),
                random.integers(0, arms, size).tolist(),
                random.random(size),
            )
            table.writelines(f"site-{site},arm-{arm},{value:.4f}\n" for site, arm, value in zip(*cells, strict=True))
    source = {"kind": "table", "path": "log.csv", "site": "site", "arm": "arm", "reward": "reward"}
    keys = {"source": source | {"order": "sequential"}} if one_pass else {"horizon": 10, "source": source}
    file = write_file(folder / "e.toml", name="e", **keys)
    with subprocess.Popen(command("simulate" if one_pass else "check", file), stdout=subprocess.DEVNULL) as check:
        _, status, usage = os.wait4(check.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**7)
    parser.add_argument("--one-pass", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for rows in (options.rows // 10, options.rows):
            seconds, peak = measure(Path(folder), rows, options.one_pass)
            print(f"{rows:12,} rows: {seconds:5.1f} s of CPU, {peak:.0f} MB")


if __name__ == "__main__":
    main()
