"""Datasets: their files, labels, subjects and splits."""
