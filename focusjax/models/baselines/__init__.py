"""The systems that the two papers compare with, on the same layers as their own."""
