"""Turns examples into token ids and padded batches, and ids back into text."""
