"""Encoders, actors, critics and discriminators."""
