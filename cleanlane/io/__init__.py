"""From bytes to tables and back. Nothing here knows what a column means."""
