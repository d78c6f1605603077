# The CVAE paper's Table 1, and its Figs. 2 and 3. docs/evaluating.md has the keys.
systems:
  S2S: {preset: s2s_small}
  MMI: {preset: mmi_small}
  MARM: {preset: marm_small}
  CMHAM: {preset: cmham_small}
  CVAE: {preset: plain_cvae_small, seeds: [0, 1, 2]}
  DCVAE: {preset: dcvae_small}
  # As in the paper, z reaches the decoder through the focus alone.
  Foc:
    preset: cvae_small
    seeds: [0, 1, 2]
    settings: {model.variant: foc, model.latent_to_decoder: false}
  FocCoverage:
    preset: cvae_small
    settings: {model.variant: foc_coverage, model.latent_to_decoder: false}
  FocConstrain:
    preset: cvae_small
    seeds: [0, 1, 2]
    settings: {model.latent_to_decoder: false}
  # The rest are not in the paper. In the first three, z still passes through the focus alone.
  Foc revived:
    preset: cvae_small
    seeds: [0, 1, 2]
    settings: &revived
      model.variant: foc
      model.latent_to_decoder: false
      model.focus_scoring: dot
      model.focus_to_decoder: true
      model.max_gamma: 0.1
      model.focus_weight: 0.02
  FocCoverage revived:
    preset: cvae_small
    seeds: [0, 1, 2]
    settings: {<<: *revived, model.variant: foc_coverage}
  FocConstrain revived:
    preset: cvae_small
    seeds: [0, 1, 2]
    settings: {<<: *revived, model.variant: foc_constrain}
  Word focus: {preset: cvae_focused, seeds: [0, 1, 2]}
  FocConstrain with z: {preset: cvae_small}
  FocConstrain one-way:
    preset: cvae_small
    settings: {model.latent_to_decoder: false, model.one_way_constraint: true}

tables:
  - title: Table 1
    scores: [multi_bleu2, multi_bleu1, intra_dist1, intra_dist2, inter_dist1, inter_dist2, context_gain_multi_bleu2, copy_rate, duplicate_rate]
    systems: [S2S, MMI, MARM, CMHAM, CVAE, DCVAE, Foc, FocCoverage, FocConstrain, Foc revived, FocCoverage revived, FocConstrain revived, FocConstrain with z, FocConstrain one-way]
  - title: The word focus
    scores: [multi_bleu2, intra_dist2, inter_dist2, context_gain_multi_bleu2, copy_rate, duplicate_rate, focus_word_held]
    systems: [Word focus]
  - title: Figs. 2 and 3, over all posts
    scores: [focus_gap, focus_followed, focus_spread, attention_spread]
    systems: [Foc, FocCoverage, FocConstrain, Foc revived, FocCoverage revived, FocConstrain revived, FocConstrain with z, FocConstrain one-way]
    floors: false

focus_maps: [Foc, FocCoverage, FocConstrain]

claims:
  - says: A latent adds variety
    score: intra_dist2
    higher: [[CVAE, S2S], [CVAE, MMI], [CVAE, MARM], [CVAE, CMHAM], [DCVAE, S2S]]
  - says: Heads add variety
    score: intra_dist2
    higher: [[CMHAM, S2S]]
  - says: Coverage and then the constraint add variety
    score: intra_dist2
    higher: [[FocCoverage, Foc], [FocConstrain, FocCoverage]]
  - says: FocConstrain is the most varied for one post
    score: intra_dist2
    higher: [[FocConstrain, S2S], [FocConstrain, MMI], [FocConstrain, MARM], [FocConstrain, CMHAM], [FocConstrain, CVAE], [FocConstrain, DCVAE]]
  - says: FocConstrain is the most varied over all posts
    score: inter_dist2
    higher: [[FocConstrain, S2S], [FocConstrain, MMI], [FocConstrain, MARM], [FocConstrain, CMHAM], [FocConstrain, CVAE], [FocConstrain, DCVAE], [FocConstrain, Foc], [FocConstrain, FocCoverage]]
  - says: FocConstrain has the best BLEU-2
    score: multi_bleu2
    higher: [[FocConstrain, S2S], [FocConstrain, MMI], [FocConstrain, MARM], [FocConstrain, CMHAM], [FocConstrain, CVAE], [FocConstrain, DCVAE], [FocConstrain, Foc], [FocConstrain, FocCoverage]]
  - says: The constraint brings attention to the focus
    score: focus_gap
    higher: [[Foc, FocConstrain], [FocCoverage, FocConstrain]]
  # The same claims for the revived models.
  - says: Revived, coverage and then the constraint add variety
    score: intra_dist2
    higher: [[FocCoverage revived, Foc revived], [FocConstrain revived, FocCoverage revived]]
  - says: Revived, FocConstrain is the most varied for one post
    score: intra_dist2
    higher: [[FocConstrain revived, S2S], [FocConstrain revived, MMI], [FocConstrain revived, MARM], [FocConstrain revived, CMHAM], [FocConstrain revived, CVAE], [FocConstrain revived, DCVAE]]
  - says: Revived, FocConstrain is the most varied over all posts
    score: inter_dist2
    higher: [[FocConstrain revived, S2S], [FocConstrain revived, MMI], [FocConstrain revived, MARM], [FocConstrain revived, CMHAM], [FocConstrain revived, CVAE], [FocConstrain revived, DCVAE], [FocConstrain revived, Foc revived], [FocConstrain revived, FocCoverage revived]]
  - says: Revived, FocConstrain has the best BLEU-2
    score: multi_bleu2
    higher: [[FocConstrain revived, S2S], [FocConstrain revived, MMI], [FocConstrain revived, MARM], [FocConstrain revived, CMHAM], [FocConstrain revived, CVAE], [FocConstrain revived, DCVAE], [FocConstrain revived, Foc revived], [FocConstrain revived, FocCoverage revived]]
  - says: Revived, the constraint brings attention to the focus
    score: focus_gap
    higher: [[Foc revived, FocConstrain revived], [FocCoverage revived, FocConstrain revived]]
