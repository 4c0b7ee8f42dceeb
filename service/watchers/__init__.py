"""Those who follow the events of batches. The path of a batch imports none of them."""
