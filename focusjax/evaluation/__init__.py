"""Scores of predicted text, and the trivial baselines (the floors) to read them against."""
