"""Segmenting directories of inputs into a directory of results, resumably."""
