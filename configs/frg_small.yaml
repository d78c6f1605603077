# FRG within 15 minutes on two CPU cores. frg_paper.yaml explains the keys.
model:
  name: frg
  embedding_size: 128
  encoder_size: 64
  level_size: 32
  decoder_size: 128
  attention_size: 64
  output_layer: tied           # a rare focus has too few examples for an output layer of its own
  init: glorot
  dropout: 0.1
  output_dropout: 0.2
  hide_words: 0.005
  focal_learning_rate_scale: 0.4   # with all labels; 0.1 does better with about 1,000

data:
  vocab_size: 1600             # about single characters in Chinese; rarer ones are copied
  max_source_length: 128       # enough to see a lookup of a few turns ago
  max_target_length: 40

optimizer:
  learning_rate: 0.007
  schedule: cosine
  warmup_steps: 100
  decay_steps: 1650
  clip_norm: 1.0
  weight_decay: 0.05

train:
  batch_size: 32
  buckets: 3                   # in a short run, more buckets cost more to compile than they save
  max_steps: 1650

decode:
  beam_size: 1                 # in validation, wider beams gave shorter replies and no better scores
  block_ngrams: 4
  calibrate: true
