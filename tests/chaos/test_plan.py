import pytest

from tests.chaos import plan


def test_a_seed_fixes_the_faults():
    first, again, other = (plan.blows(seed, 200, plan.kinds()) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("seed", range(5))
def test_every_action_comes_first_and_then_every_kind(seed):
    kinds = plan.kinds()
    actions, blows = {action for action, _ in kinds}, plan.blows(seed, 1000, kinds)
    assert len(blows) == 1000
    assert {blow.action for blow in blows[: len(actions)]} == actions
    assert {blow[:2] for blow in blows[: len(kinds)]} == set(kinds)


@pytest.mark.parametrize(
    ("only", "but", "chosen"),
    [
        (["nats"], [], {"kill nats", "pause nats", "fill nats"}),
        (["nats"], ["fill"], {"kill nats", "pause nats"}),
        (["preempt", "kill agent"], ["preempt any"], {"preempt warned", "kill agent"}),
    ],
)
def test_words_choose_kinds(only, but, chosen):
    assert set(map(plan.name_of, plan.kinds(only, but))) == chosen


def test_a_word_that_names_no_fault_is_refused():
    with pytest.raises(ValueError, match=r"no fault 'kill disk'.*postgres"):
        plan.kinds(but=["kill disk"])
