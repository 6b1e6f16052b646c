"""The results for one eye: geometry, normalization, quality and overlays."""
