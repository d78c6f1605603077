"""The models in tuned PyTorch, built from focusjax's weights: the peer that it is timed against.

It covers the settings of the presets. FRG's `hide_words` is left out, to the peer's gain.
"""
