"""Users' names, made safe to show."""


def printable(text: str) -> str:
    """With control characters spelled out, so that none reaches a terminal or a figure."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def spreadsheet_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]
