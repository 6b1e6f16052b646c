"""Synthetic and augmented images: off-axis copies, rendered eyes, camera effects and scenes.

A function that takes `rng` and is named `draw_*` usually draws a random sample.
"""
