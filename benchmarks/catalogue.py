"""What a decision costs when each call offers another 200 of 1,000 arms, in plain decisions of the same site."""

import time

import numpy as np

from tests.support.sites import OfflineSite

ARMS, OFFERED, DECISIONS = 1000, 200, 10_000


def seconds_each(site, offers, luck):
    began = time.process_time()
    for offer in offers:
        decision = site.decide(arms=offer)
        site.reward(decision.id, float(luck.random() < 0.02 + int(decision.arm) / 1e4))
    return (time.process_time() - began) / len(offers)


if __name__ == "__main__":
    luck, site = np.random.default_rng(0), OfflineSite(arms=ARMS, reward={"kind": "binary"})
    seconds_each(site, [None] * 2 * DECISIONS, luck)
    offers = [list(map(str, luck.choice(ARMS, OFFERED, replace=False))) for _ in range(DECISIONS)]
    plain, offered = seconds_each(site, [None] * DECISIONS, luck), seconds_each(site, offers, luck)
    print(f"plain {plain * 1e6:.0f} µs, with an offer {offered * 1e6:.0f} µs: {offered / plain:.1f} times")
