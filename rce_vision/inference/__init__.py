"""Checkpoints, and policies loaded from them."""
