"""What `tune` tells the user about the sample and the lanes."""
