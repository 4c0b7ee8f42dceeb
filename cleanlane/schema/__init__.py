"""What the columns of a stream measure."""
