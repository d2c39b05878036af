"""The timing loop that all sides share. It needs only the standard library."""

import random
import time


def microseconds(step, arms, steps, finish=lambda: None):
    """The process's CPU time for each `step(click)`, where `click(arm)` draws that arm's reward."""
    draw = random.Random(0).random

    def click(arm):
        return int(draw() < 0.1 + 0.1 * arm / arms)

    start = time.process_time()
    for _ in range(steps):
        step(click)
    finish()
    return 1e6 * (time.process_time() - start) / steps
