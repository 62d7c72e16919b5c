"""Versions that outsiders remember must grow across a restore too. Pure.

A restore cannot know how far they had got, so it begins an era, in bits above any count.
"""

_COUNTING_BITS = 30


def first_version(unix_time: float) -> int:
    """By the clock, so that restoring one backup twice also moves on."""
    return int(unix_time) << _COUNTING_BITS


def era_of(version: int) -> int:
    """0 if there has been no restore."""
    return version >> _COUNTING_BITS


def in_era(era: int, count: int) -> int:
    return (era << _COUNTING_BITS) + count
