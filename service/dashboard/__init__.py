"""The dashboard: its page, the history and readings that it stores, and the figures that it computes."""
