"""Files to records, and records to examples. Nothing here imports JAX."""
