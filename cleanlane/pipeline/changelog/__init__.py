"""Making the change log of a batch, and rendering it for users."""
