# The focus-constrained CVAE at the paper's size. It lists every key of the model;
# docs/reference.md has the keys that all models share.
model:
  name: focus_cvae
  precision: float32           # bfloat16: matmuls round their operands; all state stays float32
  variant: foc_constrain       # foc_coverage: no constraint; foc: no coverage either; plain: no focus
  hidden_size: 720             # also the embedding's, which is added to the encoder's output
  latent_size: 720             # size of z
  attention_size: 720          # Eq. 3 and 5
  encoder_layers: 2            # layers of the Bi-GRU that posts and replies share
  decoder_layers: 2            # residual GRU layers
  coverage: pooled             # Eq. 5-6 as printed; positional: as in the authors' code
  latent_to_decoder: false     # true: z also sets the decoder's first state
  focus_scoring: additive      # Eq. 3 as printed; dot: a scaled dot product with z
  focus_to_decoder: false      # true: the decoder and the bag of words read the focus-weighted post
  output_layer: separate       # tied: Eq. 7 predicts through the embeddings
  dropout: 0.2                 # on embeddings, encoder layers and Eq. 7's input
  label_smoothing: 0.1         # spread over the tokens that a reply can hold
  sampled_words: 0             # above 0: sampled softmax over the batch's words and this many others

  # Eq. 9
  sequence_weight: 0.8         # weight of the reply's reconstruction loss
  focus_weight: 0.2            # the constraint, Eq. 8
  squared_focus_loss: false    # true: as in the authors' code
  one_way_constraint: false    # true: Eq. 8 draws attention to the focus, and not the focus to attention
  bag_of_words: sigmoid        # the authors' code; softmax: Zhao et al.
  sigmoid_bow_weight: 0.2      # weight of the sigmoid form
  softmax_bow_weight: 0.03     # weight of the softmax form, whose loss is about six times as large
  kl_weight: 0.2               # multiplied by gamma
  max_gamma: 0.25              # gamma at the end of KL annealing
  annealing: tanh              # or linear
  annealing_steps: 200000      # updates over which gamma rises
  free_bits: 0.0               # nats of KL in each latent unit that cost nothing

data:
  blanks: false                # it learns the text as it is, made-up values too
  vocab_size: 50003
  max_source_length: 64
  max_target_length: 32

optimizer:
  name: adam
  learning_rate: 0.0008
  schedule: inverse_sqrt
  warmup_steps: 8000
  beta2: 0.997
  epsilon: 1.0e-9
  clip_norm: null

train:
  batch_size: 1024
  micro_batch_size: 64         # raise it where a device has the memory
  max_steps: 200000

decode:
  beam_size: 1                 # with no length penalty, that is greedy
  length_penalty: 0.0
