"""Checks a machine: its numerics, its speed, and that both papers' models learn on it."""
