"""This package learns focuses from the replies' own words, for corpora with few labels or none."""
