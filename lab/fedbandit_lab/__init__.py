"""The lab: the simulator, the local launcher, the papers' studies and their plots."""
