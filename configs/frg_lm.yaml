# FRG on a pretrained language model, within an hour on two CPU cores. It needs the extra `lm`.
model:
  name: frg_lm
  backbone: HuggingFaceTB/SmolLM2-135M   # a name on the hub, NAME@REVISION, or a folder
  tune: adapters               # or all
  adapted_layers: 10           # the top ones; they have the adapters and the focuses' weights
  adapter_rank: 16             # of the weights that all replies share
  focal_rank: 8                # of each focus's own
  pinned_turns: 1              # a long history keeps its first turn, for the facts of a case
  ranker: true                 # false ignores the labels, and writes beams or samples
  rank_weight: 2.0             # a label counts for two of a reply's tokens

data:
  max_turns: 200
  max_source_length: 1280      # of a history, and of a row in training
  max_target_length: 96

optimizer:
  learning_rate: 0.002
  schedule: cosine
  warmup_steps: 15
  decay_steps: 400
  clip_norm: 1.0
  beta2: 0.98
  averaging: 0.98

train:
  batch_size: 1                # in rows, each with as many conversations as fit
  micro_batch_size: auto
  buckets: 1                   # on a CPU, each further shape keeps 2 GB of its own
  max_steps: 400
  patience: 2
  checkpoint_every: 100
  log_every: 10

decode:
  batch_size: 5                # a batch waits for its longest reply
  beam_size: 1
  end_after: 12                # on valid, a first sentence alone was too often all
  end_above: 0.1               # after which it ends at its first chance, and does not ramble
  block_ngrams: 3
