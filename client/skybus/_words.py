"""Amounts, in words for people."""


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def count_between(fewest: int, most: int, noun: str) -> str:
    return f"{f'{fewest} to ' * (fewest != most)}{count(most, noun)}"


def size(length: float) -> str:
    if length < 1000:
        return f"{length:.0f} B"
    for unit in ("kB", "MB", "GB"):
        length /= 1000
        if length < 999.95:
            return f"{length:.1f} {unit}"
    return f"{length / 1000:.1f} TB"


def duration(seconds: float) -> str:
    """The two largest units, such as `3m 20s`."""
    minutes, seconds = divmod(max(int(seconds), 0), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = [(days, "d"), (hours, "h"), (minutes, "m"), (seconds, "s")]
    while parts and not parts[0][0]:
        del parts[0]
    return " ".join(f"{amount}{unit}" for amount, unit in parts[:2] if amount) or "0s"


def dollars(amount: float) -> str:
    """To the cent, or finer where that would hide much of it."""
    digits = 2 if amount >= 1 or round(amount, 2) == round(amount, 4) else 4
    return f"${amount:,.{digits}f}"
