# TAS2S: PGN, which attends to the predicted focus's words and favours them.
like: frg_small
model:
  name: tas2s
  focus_words: 100             # words for each focus
