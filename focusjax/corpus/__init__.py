"""This package reads files as records, and records as examples. It never imports JAX."""
