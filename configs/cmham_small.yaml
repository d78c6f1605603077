# CMHAM: attention heads that are kept apart, and one reply for each.
like: cvae_small
model:
  name: cmham
  heads: 5                     # attention heads
  penalty_weight: 0.05         # weight of the heads' overlap penalty; the reply's loss has the rest
