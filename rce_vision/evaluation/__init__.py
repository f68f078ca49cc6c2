"""Policy evaluation and diagnostics."""
