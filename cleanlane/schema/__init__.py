"""What the columns of a stream are, and reading a batch as numbers by that description."""
