"""What is done on one host. Its ledger is a folder with one record for each node:

WORKDIR/KEY/record    the claim; the node exists for as long as this does
WORKDIR/KEY/stopped   the claim holds nothing now
WORKDIR/KEY/ending    no more links, as its processes are being ended
WORKDIR/KEY/home      the node's home
WORKDIR/KEY/python    only if the host has none

Where several accounts use the host, each node also has a folder that all of them can read:

BOOKINGS/skybus-booking-KEY/record and stopped
"""

import asyncio
from contextlib import AbstractAsyncContextManager, suppress
from typing import NamedTuple, TypeVar

from skybus_provisioner.providers import gpus
from skybus_provisioner.providers.protocol import ByteStream, Command, Instance, ProviderError
from skybus_provisioner.providers.remote import own_host, python, shell
from skybus_provisioner.providers.remote.python import Pythons
from skybus_provisioner.providers.remote.shell import ScriptFailed, Shell, Unreachable
from skybus_provisioner.providers.ssh.sharing import Booking, Claim, Hardware
from skybus_shared.link import bundle
from skybus_shared.link.protocol import HOST_HOME
from skybus_shared.link.relay import STATE_FOLDER

Record = TypeVar("Record", bound=Booking)

_OVERTAKEN = 96
_LEDGER = """
identity=$(id -un 2>/dev/null || id -u)@$(uname -n)
ours="\\"hostname\\":\\"$(uname -n)\\""
entries() {
  for each in "$root"/*/record; do
    [ -f "$each" ] && [ "$each" != "$1/record" ] || continue
    if [ -e "${each%record}stopped" ]; then printf 'stopped '; else printf 'running '; fi
    cat "$each" 2>/dev/null || [ ! -e "$each" ] || exit
  done
  [ -n "$board" ] || return 0
  for each in "$board"*/record; do
    theirs=${each#"$board"}
    [ -f "$each" ] && [ ! -e "${each%record}stopped" ] && [ ! -f "$root/$theirs" ] || continue
    printf 'booked %s\\n' "$(head -c 65536 "$each" 2>/dev/null | head -n 1)"
  done
}
digest() { printf '%s\\n' "$1" | grep -E '^(running|booked) ' | grep -F "$ours" | cksum; }
tell() {
  [ ! -e "$root" ] || ls "$root" >/dev/null || exit
  all=$(entries) || exit
  printf 'board %s\\n' "$board"
  printf 'identity %s\\nroot %s\\ndigest %s\\n%s\\n' "$identity" "$root" "$(digest "$all")" "$all"
}
"""
_DISCOVER = f"""
echo "cpus $(unset OMP_NUM_THREADS; nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)"
echo "kilobytes $(sed -n 's/^MemTotal: *\\([0-9]*\\).*/\\1/p' /proc/meminfo 2>/dev/null)"
echo "bytes $(PATH=$PATH:/usr/sbin sysctl -n hw.memsize 2>/dev/null)"
set -- $SSH_CONNECTION
echo "addresses $3 $(hostname -I 2>/dev/null)"
! $(command -v timeout >/dev/null && echo timeout 5) docker version >/dev/null 2>&1 </dev/null ||
  echo "engine docker"
! command -v podman >/dev/null || echo "engine podman"
echo "lingers $(loginctl show-user "$(id -u)" --property=Linger 2>/dev/null </dev/null)"
echo "kills $(busctl get-property org.freedesktop.login1 /org/freedesktop/login1 \\
  org.freedesktop.login1.Manager KillUserProcesses 2>/dev/null </dev/null)"
if command -v nvidia-smi >/dev/null; then
  found=$(nvidia-smi {" ".join(gpus.QUERY)} 2>&1 </dev/null)
  echo "smi $?"
  printf '%s\\n' "$found" | sed 's/^/gpu /'
fi
each=$root
until [ -e "$each" ]; do each=$(dirname "$each"); done
[ -d "$each" ] && [ -w "$each" ] || echo "unwritable $each"
[ -z "$board" ] || [ -w "${{board%/*}}/" ] || echo "unbookable ${{board%/*}}"
"""
# The folder must be our own: in one that a stranger has made, a link could lead anywhere.
_BOOKING = """
is_booked() { [ -n "$board" ] && [ ! -L "$board$key" ] && [ -O "$board$key" ]; }
book() {
  [ -n "$board" ] || return 0
  [ -e "$board$key" ] || mkdir -m 755 "$board$key"
  is_booked && (umask 022; cd "$board$key" && printf '%s\\n' "$1" >draft && mv -f draft record &&
    rm -f stopped)
}
unbook() { ! is_booked || rm -rf "$board$key"; }
halt() { touch "$node/stopped" && { ! is_booked || touch "$board$key/stopped"; }; }
"""
# With no lock to go stale: each writes first and looks second, so of two at once, at least one
# sees the other and steps back. A removal may take the empty workdir from under the first mkdir.
_CLAIM = f"""
(umask 077; mkdir -p "$node/home" 2>/dev/null || mkdir -p "$node/home") || exit
printf '%s\\n' "$record" >"$node/draft" || exit
[ -f "$node/record" ] && undo=halt || undo='unbook; rm -rf "$node"'
mv -f "$node/draft" "$node/record" && rm -f "$node/stopped" "$node/ending" || exit
book "$booking" || {{ eval "$undo"; echo "$board$key cannot be written"; exit 1; }}
[ "$(digest "$(entries "$node")")" = "$expected" ] || {{ eval "$undo"; exit {_OVERTAKEN}; }}
"""
_IS_RUNNING = """
[ -f "$node/record" ] && [ ! -e "$node/stopped" ] && [ ! -e "$node/ending" ] ||
  { echo "the node is not running"; exit 1; }
"""
_ENTER = f"""
export {HOST_HOME}="$HOME" HOME="$node/home" CUDA_DEVICE_ORDER=PCI_BUS_ID
unset SSH_CLIENT SSH_CONNECTION SSH_AUTH_SOCK
mkdir -p "$HOME" && cd && exec """
_CLEAR = f"""
[ -d "$node" ] || {{ rmdir "$root" 2>/dev/null; unbook; exit; }}
true >"$node/ending"
if [ -d "$node/home/{STATE_FOLDER}" ]; then
  {python.REQUIRE}
  program=$node/home/{STATE_FOLDER}/$name
  if [ ! -f "$program" ]; then
    program=$node/agent.pyz
    head -c "$size" >"$program" || exit
  fi
  "$python" -I -S "$program" clear "$verb" "$node/home" </dev/null || exit
fi
"""
_REMOVE = """
chmod -R u+rwX "$node/home" 2>/dev/null
rm -rf "$node/home" && unbook && rm -rf "$node" || exit
rmdir "$root" 2>/dev/null || true
"""


class Ledger(NamedTuple):
    identity: str
    root: str
    digest: str  # Of the running claims on this host.
    running: list[Claim]
    stopped: list[Claim]
    others: list[Booking]  # Of other accounts and workdirs.
    board: str

    def instances(self) -> dict[str, tuple[Claim, Instance]]:
        return {
            claim.node.key: (claim, self._instance(claim, running=claims is self.running))
            for claims in (self.running, self.stopped)
            for claim in claims
        }

    def _instance(self, claim: Claim, *, running: bool) -> Instance:
        folders = [f"{self.root}/", *[self.board] * bool(self.board)]
        return Instance(
            id=f"{claim.hostname}/{claim.node.key}",
            running=running,
            address=claim.address,
            gpus=claim.gpus,
            shared_host=True,
            halt_command=["touch", *(f"{each}{claim.node.key}/stopped" for each in folders)],
            remark=f"on {claim.hostname}",
            engines=["docker", "podman"],
        )


class SshHost:
    def __init__(
        self, machine: Shell, workdir: str, bookings: str | None, pythons: Pythons, guard: str
    ) -> None:
        self._shell, self._pythons, self._guard = machine, pythons, guard
        board = f"{bookings.rstrip('/')}/skybus-booking-" if bookings else ""
        self._root = f"root={shell.folder(workdir)}\n{shell.variables(board=board)}"

    async def ledger(self) -> Ledger:
        return _ledger_in(_fields(await self._run("tell")))

    async def discover(self) -> tuple[Hardware, Ledger]:
        try:
            said = _fields(await self._run(f"{self._guard}{_DISCOVER}tell"))
        except ScriptFailed as failure:
            own_host.raise_if_guarded(failure)
            raise
        if unbookable := said.get("unbookable"):
            hint = "Set the pool's `bookings` to a folder like /var/tmp, which all can write to."
            raise Unreachable(f"{unbookable[0]} is not writable", hint)
        if unwritable := said.get("unwritable"):
            hint = "Set the pool's workdir to a folder that this user can write to."
            raise Unreachable(f"{unwritable[0]} is not writable", hint)
        return _hardware_in(said), _ledger_in(said)

    async def claim(self, claim: Claim, seen: Ledger) -> Ledger | None:
        """None if the ledger is no longer as it was seen."""
        booking = claim.model_dump_json(include=set(Booking.model_fields))
        given = shell.variables(
            record=claim.model_dump_json(), booking=booking, expected=seen.digest
        )
        try:
            return _ledger_in(_fields(await self._run(f"{given}{_CLAIM}tell", claim.node.key)))
        except ScriptFailed as failure:
            if failure.status == _OVERTAKEN:
                return None
            raise

    async def stop(self, key: str) -> None:
        await self._clear(key, "stop", "halt")

    async def remove(self, key: str) -> None:
        await self._clear(key, "remove", _REMOVE)

    def open_stream(self, key: str, command: Command) -> AbstractAsyncContextManager[ByteStream]:
        checks = self._guard + self._paths(key) + _IS_RUNNING
        return self._pythons.stream(self._shell, checks, _ENTER + python.words_of(command))

    async def _clear(self, key: str, verb: str, then: str) -> None:
        agent = await asyncio.to_thread(bundle.build)
        name = f"agent-{agent.digest[:16]}.pyz"
        script = shell.variables(verb=verb, name=name, size=len(agent.data)) + _CLEAR + then
        await self._pythons.providing(
            self._shell, self._paths(key), lambda: self._run(script, key, agent.data)
        )

    def _paths(self, key: str) -> str:
        return f"{self._root}{shell.variables(key=key)}node=$root/$key\nportable=$node/python\n"

    async def _run(self, script: str, key: str | None = None, data: bytes = b"") -> str:
        paths = self._paths(key) if key else self._root
        return await shell.run(self._shell, paths + _LEDGER + _BOOKING + script, data)


def _fields(output: str) -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for line in output.split("\n"):
        name, _, value = line.partition(" ")
        fields.setdefault(name, []).append(value)
    return fields


def _ledger_in(said: dict[str, list[str]]) -> Ledger:
    def records(state: str, model: type[Record]) -> list[Record]:
        found = []
        for line in said.get(state, ()):
            with suppress(ValueError):  # A workdir may also hold what is not ours.
                found.append(model.model_validate_json(line))
        return found

    identity, root, digest, board = (said[k][0] for k in ("identity", "root", "digest", "board"))
    running, stopped = records("running", Claim), records("stopped", Claim)
    return Ledger(identity, root, digest, running, stopped, records("booked", Booking), board)


def _hardware_in(said: dict[str, list[str]]) -> Hardware:
    try:
        cpus = int(said["cpus"][0])
        size = int(said["kilobytes"][0] or 0) * 1024 or int(said["bytes"][0])
    except ValueError:
        raise ProviderError("its CPUs and memory could not be read") from None
    identity, listing = said["identity"][0], "\n".join(said.get("gpu", ()))
    addresses = (a for a in said["addresses"][0].split() if not a.startswith(("127.", "::1")))
    status = int(said.get("smi", ["0"])[0])
    has_failed = status not in (0, *gpus.NO_DRIVER_OR_DEVICE)
    return Hardware(
        identity=identity,
        address=next(addresses, identity.rpartition("@")[2]),
        cpus=cpus,
        memory=round(size / 2**30, 1),
        gpus=[] if status else gpus.parse(listing, None),
        engines=said.get("engine", []),
        gpu_trouble=f"nvidia-smi failed: {shell.last_words(listing)}" if has_failed else None,
        warnings=_logout_warnings(said),
    )


def _logout_warnings(said: dict[str, list[str]]) -> list[str]:
    """To systemd, a link that drops is a user who logs out."""
    if said["identity"][0].startswith("root@"):
        return []
    if said["kills"] == ["b true"]:
        return [
            "Jobs would be killed if the link dropped: add the user to logind's KillExcludeUsers."
        ]
    if said.get("engine") == ["podman"] and said["lingers"] == ["Linger=no"]:
        return ["Podman's containers would stop if the link dropped: run `loginctl enable-linger`."]
    return []
