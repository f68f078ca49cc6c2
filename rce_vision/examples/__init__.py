"""Generation, loading and validation of success examples."""
