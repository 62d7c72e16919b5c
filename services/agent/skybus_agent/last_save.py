"""The save that an attempt makes once its scripts have ended, which another runner can finish."""

from __future__ import annotations

import signal
import time
from contextlib import suppress

from skybus_agent import artifacts, saving
from skybus_agent.progress import Ending
from skybus_agent.saver import Finish
from skybus_agent.saving import Saving
from skybus_agent.vigil import Vigil
from skybus_shared.link.leftovers import write_json
from skybus_shared.link.protocol import AttemptSpec, Keeping


def artifact_paths(vigil: Vigil) -> list[str]:
    work, keeping = vigil.work, vigil.work.spec["keeping"]
    if not (keeping and keeping["artifacts"] and vigil.progress.state.ran_at):
        return []
    variables = work.variables(work.spec["steps"][-1], secret=False)
    return [artifacts.filled(path, work.node, variables) for path in keeping["artifacts"]]


def finish_of(vigil: Vigil, saves: Saving, ending: Ending, *, is_starved: bool) -> Finish:
    sent = {*saves.sent, *([signal.SIGUSR1] if vigil.alarm.has_rung else [])}
    died = saving.died_of_signal(vigil.keeper.exit_code, sent)
    # One that gives up on a notice will run again, and its time is for the checkpoint.
    is_cut_off = ending.exit_code is None or bool(ending.exit_code and vigil.notice)
    return Finish(
        died=died or is_starved or saves.is_unseen or vigil.keeper.stopping,
        signalled=saves.has_signalled,
        cuts=saves.cuts,
        artifacts=[] if is_cut_off else artifact_paths(vigil),
    )


def set_down(vigil: Vigil, keeping: Keeping, ending: Ending, finish: Finish) -> None:
    """All that another runner needs, and no secret."""
    spec: AttemptSpec = {**vigil.work.spec, "steps": [], "env": {}, "secrets": {}}
    spec["secret_files"] = {}
    spec["keeping"] = {**keeping, "inputs": {}}
    hidden = ending._replace(reason=ending.reason and vigil.output.hide(ending.reason))
    with suppress(OSError):
        write_json(vigil.journal.last_save_path, [spec, hidden, finish])


def make(vigil: Vigil, saves: Saving, ending: Ending, finish: Finish) -> Ending:
    vigil.progress.begin("save", waiting=False, saving=True, exit_code=ending.exit_code)
    saves.finish(finish)
    told_at = None
    while not saves.is_done:
        vigil.pump()
        if vigil.is_told_to_end:
            told_at = told_at or time.monotonic()
            saves.give_up_if_late(told_at)
    if not (finish["artifacts"] and saves.failure):
        return ending
    reason = f"its artifacts could not be stored: {saves.failure}"
    vigil.output.note(reason)
    return Ending("failed", None, reason) if ending.outcome == "succeeded" else ending
