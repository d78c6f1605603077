# The word focus for the demo and for trying things out. cvae_focused.yaml explains the keys.
like: cvae_tiny
model:
  name: word_cvae
