model:
  name: focus_cvae
  hidden_size: 128
  latent_size: 16
  attention_size: 64
  encoder_layers: 1
  decoder_layers: 1
  coverage: positional
  latent_to_decoder: true
  output_layer: tied
  dropout: 0.1
  annealing: linear
  annealing_steps: 500
  max_gamma: 0.6
  free_bits: 0.25
data:
  vocab_size: 3000
  max_source_length: 32
  max_target_length: 28
optimizer:
  learning_rate: 0.004
  schedule: cosine
  warmup_steps: 100
  decay_steps: 2400
  clip_norm: 1.0
train:
  batch_size: 64
  buckets: 3
  max_steps: 2400
  patience: 3
decode:
  block_ngrams: 2
