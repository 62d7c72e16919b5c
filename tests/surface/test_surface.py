import click
import pytest

from skybus_gateway.translation.support import RESERVED_VARIABLES
from tests.surface.listing import PROMISED, of_function, of_option, offered


@pytest.fixture(scope="module")
def now():
    return offered()


def promised():
    return set(PROMISED.read_text(encoding="utf-8").splitlines())


def test_nothing_that_was_promised_is_removed_or_changed(now):
    broken = sorted(promised() - now)
    assert not broken, "\n".join(["Callers may rely on these. Keep them working:", *broken])


def test_all_that_is_offered_is_written_down(now):
    added = sorted(now - promised())
    assert not added, "\n".join(["To promise these for good, run `make surface`:", *added])


@pytest.mark.parametrize(
    ("later", "is_kept"),
    [
        (lambda task, name=None, *, wait=True, fast=False: None, True),
        (lambda task, name=None, size=1, *, wait=True: None, True),
        (lambda task, size=1, name=None, *, wait=True: None, False),
        (lambda task, name=None, *, wait=True, owner: None, False),
        (lambda task, name=None, *, wait=False: None, False),
        (lambda task, name=None, *, block=True: None, False),
        (lambda task, *, name=None, wait=True: None, False),
    ],
)
def test_only_a_change_that_breaks_a_caller_loses_a_line(later, is_kept):
    first = set(of_function("launch", lambda task, name=None, *, wait=True: None))
    assert (first <= set(of_function("launch", later))) == is_kept


@pytest.mark.parametrize(
    ("later", "is_kept"),
    [
        (["-w", "--wait", "--wait-for-it"], True),
        (["-W", "-w", "--wait"], True),
        (["--wait"], False),
        (["-w", "--wait-for-it"], False),
    ],
)
def test_an_option_may_gain_a_name_and_lose_none(later, is_kept):
    first = set(of_option(click.Option(["-w", "--wait"])))
    assert (first <= set(of_option(click.Option(later)))) == is_kept


def test_the_variables_that_a_task_may_not_set_are_found_where_they_are_set(now):
    assert {f"job variable {name}" for name in RESERVED_VARIABLES} - now == set()
