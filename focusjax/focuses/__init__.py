"""Focuses from the replies' own words: for corpora with few labels, or none."""
