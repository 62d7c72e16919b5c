"""What a node remembers of its attempts is bounded."""

import pytest

from skybus_agent.journal import Identity, State
from skybus_agent.past import Past, claim_epoch

KEPT = 10
DONE = State(outcome="succeeded", ports=[], marks=[])


def job(name):
    return Identity("attempt", f"job-{name:0>3}", 2)


@pytest.mark.parametrize("is_restarted", [False, True])
def test_recent_and_running_jobs_are_remembered_in_bounded_room(tmp_path, is_restarted):
    past, sizes = Past(tmp_path, KEPT), []

    def begin(identity):
        past.note(identity)
        claim_epoch(tmp_path, identity)

    begin(job("long"))
    for number in range(60):
        begin(job(number))
        past.keep_ending(job(number), DONE, 7)
        past.make_room([job("long")])
        past = Past(tmp_path, KEPT) if is_restarted else past
        sizes.append(sum(file.stat().st_size for file in tmp_path.iterdir()))
        assert past.highest_epoch(job("long").job) == 2
        for recent in map(job, range(number + 1)[-KEPT + 1 :]):
            assert (past.highest_epoch(recent.job), past.last_ending(recent)) == (2, (DONE, 7))
    assert (past.highest_epoch(job(0).job), past.last_ending(job(0))) == (None, None)
    assert max(sizes) == max(sizes[:30])
