"""`train.micro_batch_size=auto`: the most rows that a device has the memory for."""

from collections.abc import Callable

from focusjax.core.errors import TrainingError, is_out_of_memory


def rows_that_fit(bytes_for: Callable[[int], int], share: int, budget: int) -> int:
    """Of a device's `share` of a batch. Each call of `bytes_for` compiles, so there are few."""
    rows, larger = share, None
    while True:
        try:
            needed = bytes_for(rows)
        except (RuntimeError, ValueError) as error:  # a compiler may refuse what cannot fit
            if not is_out_of_memory(error):
                raise
            needed = None
        if needed is not None and needed <= budget:
            return rows
        if rows == 1:
            raise TrainingError(
                f"one example does not fit in the {budget / 1e9:.1f} GB that the device can spare; "
                "lower data.max_source_length, data.vocab_size or the model's sizes"
            )
        guess = rows * budget // needed if needed else rows // 2
        if needed and larger and larger[1] > needed:  # two sizes tell the weights from the rows
            each = (larger[1] - needed) / (larger[0] - rows)
            guess = int(rows - (needed - budget) / each)
        larger = (rows, needed) if needed else None
        parts = -(-share // max(1, min(guess, rows - 1)))
        rows = -(-share // parts)  # as even as `split_batch` makes them
