"""The fault search. A schedule depends on its seed alone.

python -m tests.faults.search --schedules 1000    # seeds 0 to 999
python -m tests.faults.search --replay 417        # one seed, with all that happened
"""

import argparse
import gc
import logging
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from .cluster import new_database
from .live import LiveFleet
from .lockstep import LockstepFleet, undisturbed
from .visitors import VisitorFleet
from .world import World


class Played(NamedTuple):
    seed: int
    world: World
    failure: Exception | None

    def __str__(self):
        return f"seed {self.seed}: {self.failure!r}; replay it with python -m tests.faults.search --replay {self.seed}"


@contextmanager
def searching():
    """Gives the function that plays a seed's schedule."""
    with tempfile.TemporaryDirectory() as temporary, new_database() as database:

        def play(seed):
            world, folder, plain = World(seed), Path(temporary, "schedule"), seed % 2 == 1
            kind = "visitors" if seed % 7 > 4 else "live" if seed % 3 else "lockstep"
            world.note(kind)
            world.note("plain" if plain else "compact")
            try:
                if kind != "lockstep":
                    with closing(
                        (LiveFleet if kind == "live" else VisitorFleet)(world, database, folder, plain)
                    ) as fleet:
                        fleet.play()
                else:
                    expected = undisturbed(database, Path(temporary), seed % 5)
                    with closing(LockstepFleet(world, database, folder, plain, seed % 5)) as fleet:
                        fleet.play(expected)
            except Exception as failure:
                return Played(seed, world, failure)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
            return Played(seed, world, None)

        yield play


def main():
    parser = argparse.ArgumentParser(description="Search for schedules of faults that lose or double a reward.")
    parser.add_argument("--schedules", type=int, default=1000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--replay", type=int, metavar="SEED")
    options = parser.parse_args()
    logging.disable()
    gc.freeze()
    with searching() as play:
        if options.replay is not None:
            played = play(options.replay)
            print(*played.world.story, sep="\n")
            if played.failure:
                traceback.print_exception(played.failure)
            return played.failure is not None
        happened, failures = Counter(), 0
        for played in map(play, range(options.first, options.first + options.schedules)):
            happened += played.world.happened
            if played.failure:
                failures += 1
                print(played, flush=True)
            if (done := played.seed + 1 - options.first) % 250 == 0:
                print(f"{done:,} played, {failures:,} failed, {time.process_time():.0f} s of CPU", flush=True)
    for event, times in sorted(happened.items()):
        print(f"{times:8,} {event}")
    print(f"{options.schedules - failures:,} of {options.schedules:,} passed, in {time.process_time():.0f} s of CPU")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
