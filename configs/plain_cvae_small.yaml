# The plain CVAE: z sets the decoder's first state, and there is no focus.
like: cvae_small
model:
  variant: plain
