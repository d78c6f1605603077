"""One command that proves a machine: its values, its speed, and both models trained on it."""
