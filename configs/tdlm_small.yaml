# TDLM: PGN, whose one decoder is given the predicted focus's embedding.
like: frg_small
model:
  name: tdlm
