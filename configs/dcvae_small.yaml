# DCVAE: a word as the latent. Its first stage learns from keywords.
like: cvae_small
model:
  name: dcvae
  clusters: 10                 # of words
  free_bits: 4.0               # for the one latent, as much as cvae_small's 16 units have
