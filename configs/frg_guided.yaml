# frg_small that works a word into its reply when it is asked to dwell on it.
like: frg_small
model:
  name: guided_frg
  rehearsal: 0.5               # share of stage 2's replies that are given a word of their own
  least_idf: 2.5               # such a word is in fewer than one reply of e to this power
