"""The package's version, which is recorded in results.

A test checks that it equals the version in pyproject.toml. It is a constant because the installed
metadata is slow to read and becomes outdated in an editable install.
"""

VERSION = "0.3.0"
