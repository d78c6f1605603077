"""Beam search, sampling and choosing among replies. They work on any step function."""
