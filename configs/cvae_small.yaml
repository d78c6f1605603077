# The CVAE within 15 minutes on two CPU cores. cvae_paper.yaml explains the keys.
model:
  name: focus_cvae
  hidden_size: 128
  latent_size: 16
  attention_size: 64
  encoder_layers: 1
  decoder_layers: 1
  coverage: positional
  latent_to_decoder: true      # the paper's z reaches the decoder through the focus alone
  output_layer: tied
  dropout: 0.1
  # Together these hold KL near 3.5 nats. Under the paper's schedule it passes 60 in a short run.
  annealing: linear
  annealing_steps: 500
  max_gamma: 0.6
  free_bits: 0.25

data:
  vocab_size: 3000
  max_source_length: 32
  max_target_length: 28

optimizer:
  learning_rate: 0.005
  schedule: cosine
  warmup_steps: 100
  decay_steps: 2800
  clip_norm: 1.0
  weight_decay: 0.03

train:
  batch_size: 64
  buckets: 2
  max_steps: 2800

decode:
  block_ngrams: 2
