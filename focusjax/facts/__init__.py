"""Values in replies, such as sums, times and names: finding them, and blanking made-up ones."""
