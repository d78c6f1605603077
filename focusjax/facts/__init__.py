"""This package finds the values in replies, such as sums and names, and blanks made-up ones."""
