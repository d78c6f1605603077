"""Scores of predicted text, and the floors to read them against."""
