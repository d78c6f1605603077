# The FRG paper's Table 2, but for its pretrained rows, and its Fig. 4. docs/evaluating.md has the keys.
settings:
  data.max_labels: 1000        # the paper labels 3-5% of its examples
  decode.beam_size: 4          # the paper's, and one search for all systems

systems:
  L-Distance: {retrieval: true, settings: {data.max_source_length: 56}}
  LSTM+ATT: {preset: lstm_att_small}
  PGN: {preset: pgn_small, seeds: [0, 1, 2]}
  TDLM:
    preset: tdlm_small
    seeds: [0, 1, 2]
    after: PGN
    settings: &few             # the preset's rate overfits these labels before the ranker learns
      model.focal_learning_rate_scale: 0.1
  TAS2S: {preset: tas2s_small, seeds: [0, 1, 2], after: PGN, settings: *few}
  MPG: {preset: mpg_small, seeds: [0, 1, 2], after: PGN, settings: *few}
  FRG w/o RM: {preset: frg_small, seeds: [0, 1, 2], settings: {model.ranker: false}}
  FRG w/o ML:
    {preset: frg_small, settings: {<<: *few, model.speaker_level: false, model.block_level: false}}
  FRG w/o BL: {preset: frg_small, settings: {<<: *few, model.block_level: false}}
  FRG w/o SL: {preset: frg_small, settings: {<<: *few, model.speaker_level: false}}
  FRG: {preset: frg_small, seeds: [0, 1, 2], after: FRG w/o RM, settings: *few}
  FRG, 250 labels: {preset: frg_small, after: FRG w/o RM, settings: {<<: *few, data.max_labels: 250}}
  FRG, 3000 labels: {preset: frg_small, after: FRG w/o RM, settings: {<<: *few, data.max_labels: 3000}}
  FRG, 8000 labels: {preset: frg_small, after: FRG w/o RM, settings: {<<: *few, data.max_labels: 8000}}
  FRG, all labels:
    {preset: frg_small, seeds: [0, 1, 2], after: FRG w/o RM, settings: {data.max_labels: null}}
  # A control: with all labels, FRG's second stage also doubles the training.
  FRG w/o RM, twice as long:
    preset: frg_small
    settings: {model.ranker: false, train.max_steps: 3300, optimizer.decay_steps: 3300}

tables:
  - title: Table 2, the first reply
    scores: [rougeL, rouge1, set_rouge1, set_rougeL, bleu1, bleuN, bert_p, bert_r, bert_f1, context_gain_rougeL, copy_rate]
    systems: [L-Distance, LSTM+ATT, PGN, TDLM, TAS2S, MPG, FRG w/o RM, FRG w/o ML, FRG w/o BL, FRG w/o SL, FRG]
  - title: Table 2, the best of three
    scores: [best3_rougeL, best3_rouge1, best3_bleu1, best3_bleuN, focus_accuracy_at_1, focus_accuracy_at_3]
    systems: [L-Distance, LSTM+ATT, PGN, TDLM, TAS2S, MPG, FRG w/o RM, FRG w/o ML, FRG w/o BL, FRG w/o SL, FRG]
  - title: More labels
    scores: [rougeL, bleuN, best3_rougeL, context_gain_rougeL, focus_accuracy_at_1]
    systems: [FRG w/o RM, "FRG, 250 labels", FRG, "FRG, 3000 labels", "FRG, 8000 labels", "FRG, all labels", "FRG w/o RM, twice as long"]

curves:
  - title: Fig. 4
    axis: labelled examples
    scores: [rougeL, bleuN, best3_rougeL]
    points: {0: FRG w/o RM, 250: "FRG, 250 labels", 1000: FRG, 3000: "FRG, 3000 labels", 8000: "FRG, 8000 labels", all: "FRG, all labels"}

claims:
  - says: Retrieval is the worst
    score: rougeL
    higher: [[LSTM+ATT, L-Distance], [PGN, L-Distance], [TDLM, L-Distance], [TAS2S, L-Distance], [MPG, L-Distance], [FRG w/o RM, L-Distance]]
  - says: FRG beats the plain generators
    score: rougeL
    higher: [[FRG, LSTM+ATT], [FRG, PGN]]
  - says: Baselines gain from labels
    score: rougeL
    higher: [[TDLM, PGN], [TAS2S, PGN], [MPG, PGN]]
  - says: Focal decoders use labels best
    score: rougeL
    higher: [[FRG, TDLM], [FRG, TAS2S], [FRG, MPG]]
  - says: The ranker and focal decoders matter
    score: rougeL
    higher: [[FRG, FRG w/o RM], ["FRG, all labels", FRG w/o RM], ["FRG, all labels", "FRG w/o RM, twice as long"]]
  - says: Each level of the encoder helps
    score: rougeL
    higher: [[FRG, FRG w/o ML], [FRG, FRG w/o BL], [FRG, FRG w/o SL]]
  - says: A few labels help, and more help more
    score: rougeL
    higher: [["FRG, 250 labels", FRG w/o RM], ["FRG, all labels", FRG]]
  - says: Three focuses beat three beams
    score: best3_rougeL
    higher: [[FRG, FRG w/o RM], ["FRG, all labels", "FRG w/o RM, twice as long"]]
