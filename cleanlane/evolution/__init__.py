"""Schema changes: finding them, deciding what they mean for each step, and keeping a version for each schema."""
