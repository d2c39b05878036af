"""For each line read, print the cost of a decision and its reward in a library. It runs in the peers' environment.

on_libraries.py (river | mabwiser) ARMS
"""

import sys

from clicks import microseconds


def river(arms):
    from river.bandit import UCB

    policy = UCB(delta=1, seed=0)

    def step(click):
        arm = policy.pull(arms)
        policy.update(arm, click(arm))

    return microseconds(step, len(arms), 200_000 // len(arms))


def mabwiser(arms):
    from mabwiser.mab import MAB, LearningPolicy

    policy = MAB(arms, LearningPolicy.UCB1(), seed=0)
    policy.fit(arms, [0] * len(arms))

    def step(click):
        arm = policy.predict()
        policy.partial_fit([arm], [click(arm)])

    return microseconds(step, len(arms), 10_000 // len(arms) + 200)


for _ in sys.stdin:
    print({"river": river, "mabwiser": mabwiser}[sys.argv[1]](list(range(int(sys.argv[2])))), flush=True)
