# FRG for the demo and for trying things out. frg_paper.yaml explains the keys.
model:
  name: frg
  embedding_size: 32
  encoder_size: 24
  level_size: 8
  decoder_size: 48
  attention_size: 32
  output_layer: tied
  init: glorot
  dropout: 0.0
  hide_words: 0.03
  focal_learning_rate_scale: 0.5

data:
  vocab_size: 500
  max_source_length: 80
  max_target_length: 24

optimizer:
  learning_rate: 0.015
  schedule: cosine
  warmup_steps: 20
  decay_steps: 300
  clip_norm: 1.0

train:
  batch_size: 16
  buckets: 1
  max_steps: 250
  log_every: 100
