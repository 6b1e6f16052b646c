"""The demo: a local web server, and the page in `static`. It writes no file.

The server owns all state (workspace.py). The page sends commands and renders that state.
"""
