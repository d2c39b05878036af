"""What does syncing less often cost? From a data frame to a plot: python examples/notebook/notebook.py"""

import pandas

import fedbandit

orders = pandas.DataFrame({"offer": ["plain", "coupon", "gift"], "visitors": [900, 1200, 800], "sold": [45, 132, 64]})
source = {"kind": "table", "data": orders, "arm": "offer", "reward": "sold", "count": "visitors"}
experiment = {"name": "offers", "agents": 10, "horizon": 1000, "reward": {"kind": "binary"}, "source": source}

comparison = fedbandit.compare(experiment, ["thompson"], trials=20, sweep={"sync.every": [10, 100, 1000]})
print(comparison)
comparison.plot("regret_bytes").savefig("regret_bytes.pdf")
