"""FRG, and the baselines of its paper."""
