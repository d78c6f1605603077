# The CVAE for the demo and for trying things out. cvae_paper.yaml explains the keys.
model:
  name: focus_cvae
  hidden_size: 48
  latent_size: 8
  attention_size: 24
  encoder_layers: 1
  decoder_layers: 1
  coverage: positional
  latent_to_decoder: true
  output_layer: tied
  dropout: 0.0
  label_smoothing: 0.0
  annealing: linear
  annealing_steps: 150
  max_gamma: 0.4

data:
  vocab_size: 500
  max_source_length: 64
  max_target_length: 24

optimizer:
  learning_rate: 0.01
  schedule: cosine
  warmup_steps: 20
  decay_steps: 450
  clip_norm: 1.0

train:
  batch_size: 16
  buckets: 1
  max_steps: 400
  log_every: 100

decode:
  beam_size: 2
