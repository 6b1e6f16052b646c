"""Iris recognition: comparing two inputs, and enrolling and searching codes in a gallery."""
