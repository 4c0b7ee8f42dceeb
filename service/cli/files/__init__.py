"""`cleanlane clean` reads and sequences files in parts, has each part cleaned, and writes them in order."""
