class IrisError(ValueError):
    """A problem that the user can fix. The message is one line naming the cause and the fix."""
