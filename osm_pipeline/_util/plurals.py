"""Numbers with their nouns."""


def counted(value: int, noun: str, plural: str | None = None) -> str:
    return f"{value:,} {noun if value == 1 else plural or noun + 's'}"


def first_numbers(numbers: list[int], most: int = 20) -> str:
    """As in "3, 4 and 12 more"."""
    more = f" and {len(numbers) - most:,} more" if len(numbers) > most else ""
    return ", ".join(map(str, numbers[:most])) + more
