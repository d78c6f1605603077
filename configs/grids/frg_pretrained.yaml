# The headline rows of the FRG paper's Table 2 with all labels, beside its pretrained rows. These
# models are for English. docs/evaluating.md has the keys.
settings:
  decode.beam_size: 4          # the paper's, and one search for all systems

systems:
  L-Distance: {retrieval: true, settings: {data.max_source_length: 56}}
  PGN: {preset: pgn_small, seeds: [0, 1, 2]}
  FRG w/o RM: {preset: frg_small, seeds: [0, 1, 2], settings: {model.ranker: false}}
  FRG: {preset: frg_small, seeds: [0, 1, 2], after: FRG w/o RM}
  # Controls: FRG's second stage also doubles the training.
  PGN, twice as long: {preset: pgn_small, settings: {train.max_steps: 3300, optimizer.decay_steps: 3300}}
  FRG w/o RM, twice as long:
    preset: frg_small
    settings: {model.ranker: false, train.max_steps: 3300, optimizer.decay_steps: 3300}
  GPT-2:
    pretrained: distilbert/distilgpt2
    settings: &brief           # one epoch of multiwoz, which a CPU can do within an hour
      model.precision: bfloat16
      data.max_source_length: 64
      data.max_target_length: 48
      train.max_steps: 740
      train.validate_every: 740
      decode.batch_size: 32
  TransferTransfo:
    pretrained: distilbert/distilgpt2
    settings: {<<: *brief, model.recipe: transfertransfo}
  T5:
    pretrained: google-t5/t5-small
    settings: {<<: *brief, optimizer.learning_rate: 0.001}   # the rate of its own paper

tables:
  - title: Table 2, the first reply
    scores: [rougeL, rouge1, set_rouge1, set_rougeL, bleu1, bleuN, bert_p, bert_r, bert_f1, context_gain_rougeL, copy_rate]
    systems: [L-Distance, PGN, "PGN, twice as long", GPT-2, T5, TransferTransfo, FRG w/o RM, "FRG w/o RM, twice as long", FRG]
  - title: Table 2, the best of three
    scores: [best3_rougeL, best3_rouge1, best3_bleu1, best3_bleuN, focus_accuracy_at_1, focus_accuracy_at_3]
    systems: [L-Distance, PGN, "PGN, twice as long", GPT-2, T5, TransferTransfo, FRG w/o RM, "FRG w/o RM, twice as long", FRG]

claims:
  - says: Retrieval is the worst
    score: rougeL
    higher: [[PGN, L-Distance], [GPT-2, L-Distance], [T5, L-Distance], [TransferTransfo, L-Distance]]
  - says: FRG beats the plain and the pretrained generators
    score: rougeL
    higher: [[FRG, PGN], [FRG, "PGN, twice as long"], [FRG, GPT-2], [FRG, T5], [FRG, TransferTransfo]]
  - says: The ranker and focal decoders matter
    score: rougeL
    higher: [[FRG, FRG w/o RM], [FRG, "FRG w/o RM, twice as long"]]
  - says: The multi-level encoder beats a flat one
    score: rougeL
    higher: [[FRG w/o RM, PGN]]
  - says: Three focuses beat three beams
    score: best3_rougeL
    higher: [[FRG, FRG w/o RM], [FRG, "FRG w/o RM, twice as long"]]
