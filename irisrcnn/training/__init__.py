"""Staged training of any of the three models."""
