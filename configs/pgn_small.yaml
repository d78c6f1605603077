# PGN: the pointer-generator.
like: frg_small
model:
  name: pgn
