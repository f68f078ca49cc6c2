"""The replay buffer and its storage."""
