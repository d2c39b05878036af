"""The job of docs/routing.md, with real processes: three sites of two pods each route payments through a bad day."""

import itertools
from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest

from tests.support.commands import Sidecar, fedbandit
from tests.support.receivers import receiving
from tests.support.servers import ServerProcess, eventually

SITES, RATES = ("eu", "us", "ap"), {"stripe": 0.99, "adyen": 0.93, "worldpay": 0.8}
BATCH = 25


class Shop:
    def __init__(self, server, pods):
        self.server, self.pods, self.rewards = server, pods, Counter()
        self._luck, self._orders = np.random.default_rng(0), itertools.count()

    def status(self):
        return self.server.http.get("/v1/experiments/pay").json()

    def pay(self, batches, slow=(), dead=(), sites=SITES):
        """A payment that fails is tried once more. It gives each site's first attempts, by provider."""
        first = {site: Counter() for site in SITES}
        pods = [(site, pod) for site, pod in self.pods if site in sites]
        for _, (site, pod) in itertools.product(range(batches), pods):
            wanted = [{"key": f"order-{next(self._orders)}"} for _ in range(BATCH)]
            made = self._attempt(pod, wanted, slow, lambda arm: (site, arm) in dead)  # noqa: B023
            first[site].update(arm for arm, _ in made)
            again = [want | {"exclude": [arm]} for want, (arm, paid) in zip(wanted, made, strict=True) if not paid]
            if again and not slow:
                retried = self._attempt(pod, again, slow, lambda arm: (site, arm) in dead)  # noqa: B023
                assert all([arm] != want["exclude"] for want, (arm, _) in zip(again, retried, strict=True))
        return first

    def _attempt(self, pod, wanted, slow, is_dead):
        arms = [decision["arm"] for decision in pod.post("/v1/decisions", wanted)]
        paid = [int(not is_dead(arm) and self._luck.random() < RATES[arm]) for arm in arms]
        rewards = [{"key": want["key"], "value": value} for want, value in zip(wanted, paid, strict=True)]
        slowness = [
            reward | {"metric": "slow", "value": int(arm in slow)} for reward, arm in zip(rewards, arms, strict=True)
        ]
        assert {each["status"] for each in pod.post("/v1/rewards", rewards + slowness)} == {"accepted"}
        self.rewards.update(arms)
        return list(zip(arms, paid, strict=True))


def share(counts, arm):
    return counts[arm] / counts.total()


@pytest.mark.slow
def test_a_router_keeps_its_bounds_through_a_blip_an_outage_and_new_pods(tmp_path):
    fedbandit("init", "pay.toml", "--use", "route", cwd=tmp_path)
    text = (file := tmp_path / "pay.toml").read_text().replace("# ceiling", "floor = { worldpay = 0.1 }\nceiling")
    text = text.replace("retry = 60", "retry = 3").replace("interval = 5", "interval = 0.3")
    file.write_text(text.replace("watch = true", "watch = false"))  # A watcher is absent only after 75 s.
    with ExitStack() as stack:
        receiver = stack.enter_context(receiving())
        receiver.status = 500
        server = stack.enter_context(ServerProcess(tmp_path, file, "--webhook", receiver.url))

        def pod(site, number):
            options = "--name", f"{site}-{number}", "--site", site, "--server", server.url
            return site, stack.enter_context(Sidecar(tmp_path, file, *options))

        def check_bounds(first):
            everywhere = sum(first.values(), Counter())
            assert [share(everywhere, arm) for arm in RATES] == pytest.approx([0.3, 0.6, 0.1], abs=0.03)

        shop = Shop(server, [pod(site, number) for site in SITES for number in (0, 1)])
        shop.pay(30)
        check_bounds(shop.pay(30))

        eventually(
            lambda: shop.pay(1, slow=("adyen", "worldpay")) and len(shop.status()["spec"].get("paused", ())) == 2
        )
        eventually(lambda: receiver.posts and not shop.status()["spec"].get("paused"))
        receiver.status = 200
        eventually(lambda: all(each.status()["revision"] == shop.status()["spec"]["revision"] for _, each in shop.pods))
        shop.pay(10)
        check_bounds(shop.pay(30))

        outage = {("eu", "adyen")}
        during = shop.pay(40, dead=outage)
        assert share(during["eu"], "adyen") < 0.1 and share(during["us"], "adyen") > 0.5
        for _, old in shop.pods[::2]:
            assert old.stop() == 0
        shop.pods[::2] = [pod(site, 2) for site in SITES]
        after = shop.pay(20, dead=outage)["eu"]
        assert share(after, "adyen") < 0.1
        after += shop.pay(70, dead=outage, sites=["eu"])["eu"]  # Of 4,500 draws, 3 points are over four errors.
        assert share(after, "stripe") < 0.3 + 0.03

        eventually(lambda: shop.status()["view"]["counts"] == [shop.rewards[arm] for arm in RATES])
        eventually(lambda: any(event["type"] == "agents_absent" for event in receiver.events()))
        listed = server.http.get("/v1/experiments/pay/events").json()["events"]
        eventually(lambda: {event["id"] for event in listed} <= {event["id"] for event in receiver.events()})
        told = {(event["type"], event.get("arm"), event.get("site")) for event in listed}
        assert {("guardrail", "adyen", None), ("guardrail", "worldpay", None), ("arm_failing", "adyen", "eu")} <= told
        status = shop.status()
        assert [site["agent_count"] for site in status["sites"]] == [3, 3, 3] and "--finish" not in str(status)
        assert "  eu-2" in fedbandit("status", "pay", "--server", server.url).stdout
