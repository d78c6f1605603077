"""The focus-constrained CVAE, and the baselines of its paper."""
