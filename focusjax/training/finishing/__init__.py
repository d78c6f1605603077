"""The last step of training, on the best checkpoint: the judge, the ranker, the confidence."""
