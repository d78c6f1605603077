# MMI: S2S's beams, reranked by a model from reply to post.
like: cvae_small
model:
  name: mmi
  candidates: 20               # the beams that are reranked
  backward_weight: 0.5         # the reply-to-post model's share of the score
