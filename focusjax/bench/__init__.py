"""`focusjax bench`: throughput on generated batches, without a corpus."""
