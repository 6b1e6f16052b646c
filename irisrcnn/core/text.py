"""Formatting for messages."""


def format_count(count: int, singular: str, plural: str = "") -> str:
    """Return "1 image" or "1,500 images". `plural` defaults to `singular` followed by "s"."""
    noun = singular if count == 1 else plural or f"{singular}s"
    return f"{count:,} {noun}"
