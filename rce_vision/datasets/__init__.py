"""Logged episodes in Minari and LeRobot format: observations and actions, never rewards."""
