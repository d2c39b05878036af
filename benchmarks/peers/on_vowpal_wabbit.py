"""Read visitors as JSON, and print central SquareCB's mean reward and its µs of CPU for a decision and its reward.

It runs in the peers' environment.
"""

import json
import random
import statistics
import sys
import time

import vowpalwabbit

given = json.load(sys.stdin)
rows, luck = given["rows"], random.Random(0)
if given["scaled"]:
    for name in [name for name, value in rows[0][0].items() if isinstance(value, float)]:
        values = [context[name] for context, _ in rows]
        mean, deviation = statistics.fmean(values), statistics.pstdev(values)
        for context, _ in rows:
            context[name] = round((context[name] - mean) / deviation, 4)
arms = sorted({label for _, label in rows})
learner = vowpalwabbit.Workspace("--cb_explore_adf --squarecb -q UA --quiet")
began, hits = time.process_time(), 0
for context, label in rows:
    features = " ".join(f"{k}:{v}" if isinstance(v, float) else f"{k}={v}" for k, v in context.items())
    lines = [f"shared |U {features}", *(f"|A arm={arm}" for arm in arms)]
    probabilities = learner.predict(lines)
    [chosen] = luck.choices(range(len(arms)), probabilities)
    hits += (hit := arms[chosen] == label)
    lines[1 + chosen] = f"0:{-int(hit)}:{probabilities[chosen]} {lines[1 + chosen]}"
    learner.learn(lines)
print(json.dumps([hits / len(rows), (time.process_time() - began) / len(rows) * 1e6]))
