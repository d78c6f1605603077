"""Examples to token ids and padded batches, and ids back to text."""
