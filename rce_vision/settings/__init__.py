"""The schema, defaults and migrations of run settings."""
