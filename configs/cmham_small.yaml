# CMHAM: attention heads that are kept apart, and one reply for each.
like: cvae_small
model:
  name: cmham
  heads: 5                     # of attention
  penalty_weight: 0.05         # the reply's loss has the rest
