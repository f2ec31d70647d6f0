"""Long text, cut down to be shown."""

CUT = "[...]"


def shortened(text: str, most: int) -> str:
    """The middle goes, since an error starts with its place and ends with its cause."""
    if len(text) <= most:
        return text
    half = (most - len(CUT) - 2) // 2
    return f"{text[:half]} {CUT} {text[-half:]}"
