"""Reading and writing files and messages; types, times and profiles."""
