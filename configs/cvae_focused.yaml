# Varied replies that each take up a word of the post. It trains within 15 minutes on two CPU cores.
like: cvae_small
model:
  name: word_cvae
  least_idf: 4.5               # a focus's words are in fewer than one reply of e to this power
  choice_weight: 0.1           # of the loss of choosing the word that the reply took up
  rehearsal: 0.6               # share of the replies that take up none, and are given a word of their own
  draws: 12                    # replies that are written, of which the best and most varied are shown
  latent_scale: 0.2            # z's spread when replying, as a share of the prior's
  label_smoothing: 0.0         # smoothing would hide how badly a forced word fits
