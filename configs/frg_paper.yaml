# FRG at the size of the paper's Table 4. It lists every key of the model; docs/reference.md
# has the keys that all models share.
model:
  name: frg
  precision: float32           # bfloat16: matmuls round their operands; all state stays float32
  embedding_size: 300          # shared by the encoder and the decoders
  encoder_size: 128            # each direction of both Bi-LSTMs
  level_size: 128              # speaker and block attention (Eq. 2-3)
  decoder_size: 128            # each focus's LSTM
  attention_size: 256          # Eq. 5
  output_layer: focal          # Eq. 6's V': one for each focus; or shared; or tied to the embeddings
  init: paper                  # LSTMs uniform in +-0.02, the rest truncated normal 0.1; or glorot
  dropout: 0.5                 # on each LSTM's inputs
  output_dropout: 0.0          # between Eq. 6's two layers
  hide_words: 0.0              # word dropout: share of source words that training treats as unknown
  copying: true                # false: no pointer, so Eq. 8 is Eq. 6
  ranker: true                 # false: w/o RM, which is stage 1 alone
  speaker_level: true          # false: w/o SL
  block_level: true            # false: w/o BL; both false: w/o ML
  speaker_mask: exclude        # multiply: Eq. 2 as printed
  rank_weight: 0.1             # Eq. 13's lambda is this times the number of focuses
  focal_learning_rate_scale: 1.0  # stage 2's learning rate over stage 1's

data:
  blanks: false                # it learns the text as it is, made-up values too
  vocab_size: 50000
  max_turns: 20
  max_source_length: 200
  max_target_length: 20

optimizer:
  name: adagrad
  learning_rate: 0.1
  initial_accumulator: 0.1
  clip_norm: 2.0

train:
  batch_size: 16
  max_steps: 200000            # the paper gives no length, so patience ends each stage
  patience: 3

decode:
  beam_size: 4
  min_length: 10
  max_length: 20
