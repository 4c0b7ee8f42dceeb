"""Steps for columns of text, in lanes and before a model alike."""
