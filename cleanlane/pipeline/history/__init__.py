"""What is remembered of each sensor's earlier readings."""
