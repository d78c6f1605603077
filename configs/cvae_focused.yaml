# Varied replies that each take up a word of the post. It trains within 15 minutes on two CPU cores.
like: cvae_small
model:
  name: word_cvae
  least_idf: 4.5               # minimum IDF of a focus word, in nats
  choice_weight: 0.1           # weight of the loss for predicting the focus word
  rehearsal: 0.6               # share of replies without a focus word that are given one of their words
  draws: 12                    # sampled replies; the best and most varied are shown
  latent_scale: 0.2            # scale of the prior's standard deviation when sampling z
  label_smoothing: 0.0         # smoothing would hide how badly a forced word fits
