"""The algorithms that learn from examples. They differ only in their losses."""
