model:
  name: focus_cvae
  hidden_size: 128
  latent_size: 32
  attention_size: 64
  encoder_layers: 1
  decoder_layers: 1
  coverage: positional
  latent_to_decoder: true
  output_layer: tied
  dropout: 0.15
  annealing_steps: 1500
data:
  vocab_size: 3000
  max_source_length: 32
  max_target_length: 28
optimizer:
  learning_rate: 0.004
  schedule: cosine
  warmup_steps: 100
  decay_steps: 3000
  clip_norm: 1.0
train:
  batch_size: 64
  buckets: 3
  max_steps: 3000
  patience: 3
decode:
  block_ngrams: 2
