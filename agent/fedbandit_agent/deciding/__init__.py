"""From a request to a decision, and from its reward to an outcome: `Decider`, `Chooser` and `Ledger`."""
