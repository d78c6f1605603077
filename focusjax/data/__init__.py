"""Files to records, records to examples, examples to token arrays and batches."""
