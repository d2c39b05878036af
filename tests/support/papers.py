"""The two papers' rules, restated slowly and plainly, to judge a lockstep trace. Nothing here comes from the product.

Each rule gives the stage that it is in and the arms that it allows. Scores within `TIE` count as tied.
"""

import math
from collections import Counter, defaultdict

TIE = 1e-9


def mean(rewards):
    return sum(rewards) / len(rewards)


def highest(scores):
    top = max(scores.values())
    return {arm for arm, score in scores.items() if score >= top - TIE}


def feducb_ue(keys, agent, t, own, shared):
    """`own[arm]` is the agent's rewards so far, and `shared[agent][arm]` everyone's at the last meeting."""
    n_agents, every = len(shared), keys["sync"]["every"]
    most = {arm: max(len(theirs[arm]) for theirs in shared.values()) for arm in keys["arms"]}
    if behind := {arm for arm in agent["allowed"] if len(own[arm]) * every < most[arm]}:
        return "catch up", behind
    scores = {}
    for arm in agent["allowed"]:
        overall = mean([mean(theirs[arm]) for theirs in shared.values() if theirs[arm]])
        drift = (mean(own[arm]) - mean(shared[agent["name"]][arm])) / n_agents
        scores[arm] = overall + drift + width(keys) * math.sqrt(8 * math.log(t) / (n_agents * max(most[arm] - 2, 1)))
    return "upper bound", highest(scores)


def width(keys):
    sigma = 0.5 if keys["reward"].get("kind") == "binary" else keys["reward"].get("sigma", 1)
    return sigma * keys["policy"].get("scale", 1)


def bounds(keys, agent, t, own, shared):
    """Each arm's pooled count, lower bound and upper bound."""
    counts, lower, upper = {}, {}, {}
    for arm in keys["arms"]:
        rewards = own[arm] + [r for name, theirs in shared.items() if name != agent["name"] for r in theirs[arm]]
        counts[arm], lower[arm], upper[arm] = len(rewards), -math.inf, math.inf
        if rewards:
            radius = width(keys) * math.sqrt(2 * keys["policy"].get("alpha", 2.01) * math.log(t) / len(rewards))
            lower[arm], upper[arm] = mean(rewards) - radius, mean(rewards) + radius
    return counts, lower, upper


def elimination(keys, agent, t, own, shared):
    counts, lower, upper = bounds(keys, agent, t, own, shared)
    alive = [arm for arm in agent["allowed"] if upper[arm] >= max(lower.values())]
    if local := [arm for arm in alive if arm in agent["observes"]]:
        return "local", highest({arm: -counts[arm] for arm in local})
    if keys["policy"]["name"] == "aae-aae":
        return "external", set(alive)
    return "external", highest({arm: lower[arm] for arm in agent["allowed"] if arm not in agent["observes"]})


def co_ucb(keys, agent, t, own, shared):
    upper = bounds(keys, agent, t, own, shared)[2]
    chosen = highest({arm: upper[arm] for arm in agent["allowed"]})
    return "local" if chosen & set(agent["observes"]) else "external", chosen


RULES = {"feducb-ue": feducb_ue, "aae-lcb": elimination, "aae-aae": elimination, "co-ucb": co_ucb}


def judge(keys, trace):
    """How many decisions fell in each stage, and those that break the rule. `keys` are the experiment file's."""
    agents = {a["name"]: {"observes": keys["arms"], "allowed": keys["arms"], "gap": 1} | a for a in keys["agents"]}
    rewards = {name: {arm: [] for arm in keys["arms"]} for name in agents}
    by_round, stages, breaches, shared = defaultdict(list), Counter(), [], None
    for t, *decision in trace:
        by_round[t].append(decision)
    opening = [(name, arm) for name, a in agents.items() for arm in a["allowed"]]
    for t in range(keys["horizon"] + 1):
        decisions = by_round.pop(t, [])
        acted = [(name, arm) if t == 0 else name for name, arm, _ in decisions]
        due = [name for name, agent in agents.items() if t % agent["gap"] == 0]
        if sorted(acted) != sorted(due if t else opening if keys["policy"]["name"] == "feducb-ue" else []):
            breaches.append((t, "the wrong agents acted", acted))
        for name, arm, reward in decisions:
            if t > 0:
                stage, allowed = RULES[keys["policy"]["name"]](keys, agents[name], t, rewards[name], shared)
                stages[stage] += 1
                if arm not in allowed:
                    breaches.append((t, name, arm, stage, allowed))
            if (reward is None) == (arm in agents[name]["observes"]):
                breaches.append((t, name, arm, "its reward is seen if and only if it observes the arm"))
            if reward is not None:
                rewards[name][arm].append(reward)
        if t % keys["sync"]["every"] == 0:
            shared = {name: {arm: list(seen) for arm, seen in own.items()} for name, own in rewards.items()}
    return stages, breaches + [(t, "past the horizon") for t in by_round]
