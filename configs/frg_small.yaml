model:
  name: frg
  embedding_size: 128
  encoder_size: 64
  level_size: 32
  decoder_size: 128
  attention_size: 64
  output_layer: tied
  init: glorot
  dropout: 0.15
  output_dropout: 0.1
  hide_words: 0.01
  focal_learning_rate_scale: 0.3
data:
  vocab_size: 2500
  max_source_length: 64
  max_target_length: 40
optimizer:
  learning_rate: 0.004
  schedule: cosine
  warmup_steps: 100
  decay_steps: 3000
  clip_norm: 1.0
train:
  batch_size: 32
  buckets: 3
  max_steps: 3000
  patience: 3
decode:
  block_ngrams: 3
