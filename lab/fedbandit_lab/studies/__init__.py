"""Studies: fixed sets of simulations, with their figures and the claims that they test."""
