"""Images, videos, files and errors: the base layer of the package."""
