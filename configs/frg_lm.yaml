# FRG on a pretrained language model, in under an hour on two CPU cores. It needs the extra `lm`.
model:
  name: frg_lm
  backbone: auto               # it suits the device and the language; or a name, or a folder
  precision: auto              # the fastest that the device has; see docs/training.md
  tune: adapters               # LoRA; all: full fine-tuning
  adapted_layers: 10           # the top layers, which get the shared and the per-focus LoRA
  adapter_rank: 16             # rank of the LoRA that all replies share
  focal_rank: 8                # rank of each focus's LoRA
  pinned_turns: 1              # a long history keeps its first turn, for the facts of a case
  ranker: true                 # false ignores the labels, and writes beams or samples
  rank_weight: 2.0             # a focus label weighs as much as two reply tokens

data:
  max_turns: 200
  max_source_length: 1280      # tokens in a history, and in a packed training row
  max_target_length: 96

optimizer:
  learning_rate: 0.002
  schedule: cosine
  warmup_steps: 15
  decay_steps: 120
  clip_norm: 1.0
  beta2: 0.98
  averaging: 0.98

train:
  batch_size: auto             # a packed row for each device, with as many conversations as fit
  micro_batch_size: auto
  buckets: 4                   # padded shapes, since rows differ in how many tokens are replies
  max_steps: 120
  validation_size: 12          # rows, with about 300 replies
  patience: 2
  checkpoint_every: 40
  log_every: 10

decode:
  batch_size: 8                # a batch waits for its longest reply
  method: drafts               # each focus has a greedy draft and some samples, and a judge chooses
  beam_size: 4                 # drafts of each focus
  temperature: 0.6
  top_k: 10
  end_after: 12                # tokens before end_above applies, or a first sentence is too often all
  end_above: 0.1               # a reply then ends once the end token is this likely
  block_ngrams: 3
