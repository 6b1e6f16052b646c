"""Encoding the texture of an iris as a binary code, and comparing such codes."""
