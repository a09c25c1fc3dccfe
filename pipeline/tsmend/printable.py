"""Users' names and shares of a whole, as text for people."""

from decimal import Decimal


def printable(text: str) -> str:
    """Escapes line breaks and control characters, so that a sensor's name cannot forge a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def percent(share: float | None) -> str:
    """Two significant digits for a small share. Only none and all are spelt as 0% and 100%."""
    if share is None:
        return "n/a"
    if 0 < share < 0.0995:
        return f"{Decimal(f'{100 * share:.2g}'):f}%"
    return "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"
