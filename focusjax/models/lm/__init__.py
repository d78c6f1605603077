"""FRG on a pretrained language model."""
