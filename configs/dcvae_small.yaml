# DCVAE: a word as the latent. Its first stage learns from keywords.
like: cvae_small
model:
  name: dcvae
  clusters: 10                 # clusters of words
  free_bits: 4.0               # nats; equal to the total of cvae_small's 16 latent units
