# FRG with the CVAE's latent and word-level focus: several replies within one focus.
like: frg_small
model:
  name: joint
  latent_size: 16              # size of z
  focus_weight: 0.2            # the constraint, the CVAE's Eq. 8
  bag_of_words_weight: 1.5     # without this loss, the decoder learns to ignore the latent
  kl_weight: 0.7
  annealing_steps: 500         # updates of stage 2 over which the KL's weight rises from 0
  free_bits: 0.7               # nats of KL in each latent unit that cost nothing
