"""The stated limits. Input past one is refused before any work is spent on it."""

MAX_ARMS = 10_000
MAX_AGENTS = 200_000
MAX_CELLS = 50_000_000
"""Reporting agents times arms, in one experiment."""
MAX_NAME = 200
"""Characters in the name of an experiment, arm or agent."""
MAX_EXTRAS = 8
MAX_STATISTICS = 16
"""In one report; and the arrays of each."""
MAX_NUMBERS = 200_000
"""In one array of a statistic."""
MAX_KEYS = 25_000
"""In a file or a body, outside its lists. Each unknown key costs over a kilobyte to describe."""
MAX_HORIZON = 10**12
MAX_SEQ = 2**53
"""Beyond this, JSON readers round whole numbers."""
MAX_VALUE = 1e15
"""The size of a reward, a mean or a count."""
MAX_SPEC_BYTES = 32 * 2**20
"""An experiment file, the body that creates or revises an experiment, or a report."""
MAX_BODY_BYTES = 4 * 2**20
"""Any other request body."""
MAX_METRICS = 8
MAX_FEATURES = 100
"""The keys of `[context]`. With the arms, their sums must also fit in `MAX_NUMBERS`."""
LONGEST_WATCH = 24
"""Seconds. No request waits for over 25, so that a proxy's timeout of 30 cuts none."""
