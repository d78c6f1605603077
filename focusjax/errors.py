"""The two kinds of failure that get a message instead of a traceback."""


class InputError(ValueError):
    """A mistake in a file, key or argument. The message names the place and the remedy."""


class TrainingError(RuntimeError):
    """Training cannot go on. The last good checkpoint is kept."""
