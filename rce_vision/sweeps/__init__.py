"""Grids of training runs, and their reports. Only the worker processes import torch."""
