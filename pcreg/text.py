"""Escaping of user-supplied text, such as file names, for display."""


def escape_unprintable(text: str) -> str:
    """Replace line breaks and other unprintable characters with backslash escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
