# S2S: a Bi-GRU and a decoder with attention. Its replies are beams.
like: cvae_small
model:
  name: s2s
