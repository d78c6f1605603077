# frg_small, trained to use a given word in its reply (the option dwell_on).
like: frg_small
model:
  name: guided_frg
  rehearsal: 0.5               # share of stage 2's replies that are given one of their words as guidance
  least_idf: 2.5               # minimum IDF of such a word, in nats
