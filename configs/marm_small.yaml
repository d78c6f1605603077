# MARM: a mixture of latent mechanisms. Training decodes each reply under all of them.
like: cvae_small
model:
  name: marm
  mechanisms: 5                # each writes one reply
