"""Procedures made of several training runs and evaluations."""
