# LSTM+ATT: a Bi-LSTM and a decoder with attention.
like: frg_small
model:
  name: pgn
  copying: false
