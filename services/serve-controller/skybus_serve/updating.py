"""Changes of revision: beginning one, seeing it through, and stopping one that fails. Pure."""

from datetime import timedelta

from skybus_serve import life
from skybus_serve.records import MAX_FAILURES, Turn
from skybus_shared.contracts.pools import UpdateMode
from skybus_shared.contracts.serving import Update

_REVISIONS_KEPT = 10


def begin(turn: Turn, revision: int, mode: UpdateMode) -> None:
    state = turn.state
    state.update = Update(from_revision=state.revision, to_revision=revision, mode=mode)
    state.progress_at = turn.scene.now
    _switch(turn, revision)


def fallback(turn: Turn) -> int | None:
    """The last other revision that has worked."""
    return next((each for each in turn.state.worked[::-1] if each != turn.state.revision), None)


def stop_if_failing(turn: Turn) -> None:
    """Also one that ended at zero replicas, and so is only now being tried."""
    state, update, back = turn.state, turn.state.update, fallback(turn)
    if update is None or update.status == "STOPPED" or not (why := _why_hopeless(turn)):
        return
    outcome = f"revision {back} goes on" if back else "no earlier one has worked"
    reason = f"revision {state.revision} did not get ready, and {outcome}: {why}"
    state.update = update.model_copy(update={"status": "STOPPED", "reason": reason})
    turn.notes.append(f"The update is stopped: {reason}")
    if back:
        _switch(turn, back)


def finish(turn: Turn) -> None:
    state = turn.state
    ready = sum(m.is_ready and m.counts and m.revision == state.revision for m in state.members)
    has_old = any(m.revision != state.revision and not m.departure for m in state.members)
    if state.update and state.is_updating and not has_old and ready >= state.size:
        state.update = state.update.model_copy(update={"status": "SUCCEEDED"})
        turn.notes.append(f"Revision {state.revision} is rolled out")
    if ready and not has_old and state.worked[-1:] != [state.revision]:
        state.worked = [*(each for each in state.worked if each != state.revision), state.revision]


def outdated(turn: Turn) -> list[int]:
    """Revisions that nothing uses, and that are too old to go back to."""
    state = turn.state
    in_use = {number for member in state.members for number in (member.revision, member.recipe)}
    kept = {state.revision, *state.worked[-2:], *sorted(turn.record.revisions)[-_REVISIONS_KEPT:]}
    return sorted(turn.record.revisions.keys() - in_use - kept)


def _why_hopeless(turn: Turn) -> str | None:
    state, seconds = turn.state, turn.record.current.update_timeout_seconds
    if state.has_given_up or (state.is_updating and state.failures >= MAX_FAILURES):
        return state.failure
    if not (state.is_updating and state.progress_at):
        return None
    if not turn.has_come(max(state.progress_at, turn.scene.since) + timedelta(seconds=seconds)):
        return None
    own = (m for m in state.members if m.revision == state.revision and not m.is_ready)
    cause = next((f"; replica {m.id}: {m.reason}" for m in own if m.reason), "")
    return f"no new replica got ready in {seconds:g} seconds{cause}"


def _switch(turn: Turn, revision: int) -> None:
    """Replicas that the revision would make just so are kept."""
    state, revisions = turn.state, turn.record.revisions
    state.revision, state.wish = revision, None
    life.forgive(turn)
    recipes = {member.recipe for member in state.members}
    alike = {
        r for r in recipes if r == revision or revisions[r].makes_replicas_like(revisions[revision])
    }
    for member in state.members:
        if member.recipe in alike and not member.departure:
            member.revision = revision
