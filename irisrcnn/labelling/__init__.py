"""Drafts for labelling tools, and the file formats of those tools.

A draft is a directory of images with a model's predicted polygons, for a labeller to correct. An
export is what the labelling tool saves afterwards.

Each format's module reads an export as `Drawing` objects and writes a draft. `irisrcnn.data` turns
drawings into a dataset.
"""
