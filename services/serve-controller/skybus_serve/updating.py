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
    state.progress_at, state.old_failures = turn.scene.now, state.failures
    state.size_before = max(state.size, state.size_before * state.is_on_trial)
    state.is_on_trial = True
    _switch(turn, revision)


def stop_if_failing(turn: Turn) -> None:
    """Also one that has ended, if it is only now being tried, or its replicas do not last."""
    state, update, back = turn.state, turn.state.update, turn.state.fallback
    if update is None or update.status == "STOPPED" or not (why := _why_hopeless(turn)):
        return
    outcome = f"revision {back} goes on" if back else "no earlier one has worked"
    reason = f"revision {state.revision} does not work, and {outcome}: {why}"
    state.update = update.model_copy(update={"status": "STOPPED", "reason": reason})
    turn.notes.append(f"The update is stopped: {reason}")
    state.is_on_trial = False
    if back:
        state.worked = [number for number in state.worked if number != state.revision]
        state.size = max(state.size, state.size_before)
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
    has_ready = any(m.is_ready and m.revision == state.revision for m in state.members)
    is_open = state.is_updating or (state.is_on_trial and not has_ready)
    if is_open and state.failures >= MAX_FAILURES:
        return state.failure
    if state.size == 0:
        state.progress_at = None
    if not (is_open and state.size):
        return None
    state.progress_at = state.progress_at or turn.scene.now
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
