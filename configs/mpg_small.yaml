# MPG: PGN, whose encoder also learns to predict the focus.
like: frg_small
model:
  name: pgn
  ranker: true
