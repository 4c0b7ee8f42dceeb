"""The objectives that the search minimises, which score a pipeline on planted or real faults."""
