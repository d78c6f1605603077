"""Both papers' equations in float64 NumPy: one example at a time, with loops and no masks.

Nothing here imports focusjax. Only the names of the weights and the token ids are shared.
"""
