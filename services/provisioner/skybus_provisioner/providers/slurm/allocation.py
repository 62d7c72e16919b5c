"""What is done to one allocation, through its folder on the shared disk:

WORKDIR/NAME/record        whose it is. The folder is the job's, which is how it is found
WORKDIR/NAME/job           Slurm's id for it
WORKDIR/NAME/notice        the warning that its time is nearly up
WORKDIR/NAME/RANK/home     a node's home, beside the files of its warden and of `node.sh`
"""

import asyncio
import json
import shlex
from contextlib import AbstractAsyncContextManager, suppress
from typing import NamedTuple

from skybus_provisioner.providers.protocol import ByteStream, Command, NodeRef
from skybus_provisioner.providers.remote import python, shell
from skybus_provisioner.providers.remote.python import Pythons
from skybus_provisioner.providers.remote.shell import ScriptFailed
from skybus_provisioner.providers.slurm import sbatch
from skybus_provisioner.providers.slurm.login import Login
from skybus_shared.contracts.base import Model
from skybus_shared.link import bundle
from skybus_shared.link.protocol import NOTICE_FILE

_REFUSED = 95
_STEP = "srun --overlap --nodes=1 --ntasks=1 --mpi=none --export=ALL"
# One step for each node, so that one can end while the others go on.
_BATCH = f"""#!/bin/sh
cd "$1" && [ -f record ] || exit
warn() {{
  end=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs="$SLURM_JOB_ID" --format=%e)
  printf 'this node reaches its Slurm time limit\\n%s\\n' "${{end:-$(date +%s)}}" >draft
  mv -f draft {NOTICE_FILE}
}}
trap warn USR1
trap : TERM
rank=0
for host in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
  [ -d $rank ] || break
  (
    trap : TERM
    {_STEP} --whole --cpu-bind=none \\
      --nodelist="$host" sh "$1/node.sh" "$1" $rank
    echo $? >$rank/exit
  ) &
  rank=$((rank + 1))
done
until wait; do :; done
"""
_NODE = f"""cd "$1/$2" || exit
portable=$1/python
{python.FIND}
until find_python; do
  uname -m >wants-python
  [ ! -e end ] && ls .. >/dev/null && sleep 0.5 || exit
done
printf '%s\\n' "$python" >interpreter
exec "$python" -I -S "$1/agent.pyz" hold "$1/$2"
"""
# Listing a folder is what makes NFS notice a new file.
_LOOK = """
look() {
  [ -f "$1/record" ] || return 0
  printf 'record %s\\nfolder %s\\n' "$(cat "$1/record")" "$1"
  [ ! -f "$1/job" ] || printf 'job %s\\n' "$(cat "$1/job")"
  [ ! -s "$1/slurm.out" ] || grep -v 'support for cpu binding' "$1/slurm.out" | tail -n 4 |
    sed 's/^/said /'
  for node in "$1"/${2:-[0-9]*}/; do
    [ -d "$node" ] || continue
    ls "$node" >/dev/null
    node=${node%/}
    echo "rank ${node##*/}"
    for file in ready wants-python end left exit; do
      [ ! -f "$node/$file" ] || printf '%s %s\\n' $file "$(cat "$node/$file")"
    done
  done
}
[ ! -e "$root" ] || ls "$root" >/dev/null || [ ! -e "$root" ] || exit
"""
_SUBMIT = f"""
if [ ! -f "$folder/record" ]; then
  (umask 077; mkdir -p "$folder") && cd "$folder" && mkdir -p $ranks &&
    head -c "$size" >agent.$$ || exit {_REFUSED}
  # A sender that dies ends the input, which is no error to head.
  [ "$(wc -c <agent.$$)" -eq "$size" ] || {{ echo "the agent did not arrive whole"; exit 1; }}
  mv -f agent.$$ agent.pyz && printf %s "$node_script" >node.sh &&
    printf '%s\\n' "$record" >draft && mv -f draft record || exit {_REFUSED}
  job=$(printf %s "$batch_script" |
    sbatch "$@" --parsable --chdir="$folder" --output=slurm.out /dev/stdin "$folder") ||
    exit {_REFUSED}
  job=$(printf '%s\\n' "$job" | tail -n 1)
  echo "${{job%%;*}}" >job
fi
cd "$folder" || exit
# Slurm looks at batch jobs once a second, so an idle cluster answers within this.
tries=50
while [ $((tries -= 1)) -gt 0 ]; do
  for rank in $ranks; do [ -f $rank/ready ] || {{ sleep 0.04; continue 2; }}; done
  break
done
"""
_IS_RUNNING = """
[ -f "$node/ready" ] && [ ! -e "$node/end" ] && [ ! -e "$node/left" ] && [ ! -e "$node/exit" ] ||
  { echo "the node is not running"; exit 1; }
"""
_HOST_OF = """host_of() { sed -n 's/.*"host": "\\([^"]*\\)".*/\\1/p' "$1/ready"; }\n"""
# What srun itself says is held back, as it would fall among the link's bytes. One that has lost
# its node may never end, so whichever of srun and our input ends first takes the other along.
_ATTACH = f"""{_HOST_OF}
step() {{
  exec 3>&1
  said=$({_STEP} --jobid="$(cat "$folder/job")" \\
    --nodelist="$(host_of "$node")" --unbuffered --job-name=link --chdir=/ \\
    "$python" -I -S "$folder/agent.pyz" attach "$node" "$@" 2>&1 >&3) || printf '%s\\n' "$said"
}}
attach() {{
  {{ cat; exec >&-; sleep 2; kill -KILL -$$; }} 2>/dev/null | {{ step "$@"; kill -KILL -$$; }}
}}
python=$(cat "$node/interpreter")
attach """
# Each warden that was told to end first removes what its node has outside the folder.
_DISMISS = """
[ ! -d "$node" ] || touch "$node/end" || exit
[ -z "$is_live" ] && exit
tries=400
for each in "$folder"/[0-9]*/; do
  while [ -e "$each/end" ] && [ -f "$each/ready" ] && [ ! -e "$each/left" ] &&
    [ ! -e "$each/exit" ] && [ $((tries -= 1)) -gt 0 ]; do
    sleep 0.05; ls "$each" >/dev/null 2>&1
  done
done
"""
_REMOVE = """remove() { rm -rf "$1" 2>/dev/null || { chmod -R u+rwX "$1"; rm -rf "$1"; }; }\n"""
_SHRINK = f"""{_HOST_OF}
hosts=
for each in "$folder"/[0-9]*/; do
  [ -e "$each/end" ] || hosts=$hosts${{hosts:+,}}$(host_of "$each")
done
cd "$folder" && scontrol update JobId="$job" NodeList="$hosts"
"""


class Record(Model):
    nodes: list[NodeRef]  # By rank. Their sites are left out, as they differ only in the rank.
    site: str
    tags: dict[str, str]
    gives_up_at: float | None  # If it is still pending then.


class Files(NamedTuple):
    """What the folder says of one node."""

    record: Record
    folder: str
    rank: int
    job: str | None
    said: str  # The end of the batch script's output.
    marks: dict[str, str]

    @property
    def ready(self) -> dict[str, str] | None:
        with suppress(ValueError):
            return dict(json.loads(self.marks.get("ready", "")))
        return None

    @property
    def has_left(self) -> bool:
        return "left" in self.marks or "exit" in self.marks


class Allocation:
    def __init__(self, login: Login, name: str) -> None:
        self._login, self.name = login, name
        self._paths = f"{shell.variables(name=name)}folder=$root/$name\nportable=$folder/python\n"

    async def submit(self, record: Record, options: list[str]) -> None:
        """Waits a little for its nodes. If it has been submitted before, that is all it does."""
        agent = await asyncio.to_thread(bundle.build)
        given = shell.variables(
            record=record.model_dump_json(),
            ranks=" ".join(map(str, range(len(record.nodes)))),
            size=len(agent.data),
            node_script=self._login.guard + _NODE,
            batch_script=_BATCH,
        )
        try:
            await self._run(f"{given}set -- {shlex.join(options)}\n{_SUBMIT}", data=agent.data)
        except ScriptFailed as failure:
            raise (
                sbatch.refusal(failure.output) if failure.status == _REFUSED else failure
            ) from None

    async def files(self, rank: int | None = None) -> list[Files]:
        return parse(await self._run(f'{_LOOK}look "$folder" {"" if rank is None else rank}'))

    async def send_python(self, pythons: Pythons, architecture: str) -> None:
        checks = f'{self._login.prelude}{self._paths}[ -f "$folder/record" ] || exit\n'
        await pythons.send(self._login.shell, checks, architecture)

    def open_stream(self, rank: int, command: Command) -> AbstractAsyncContextManager[ByteStream]:
        checks = f"{self._login.prelude}{self._paths}node=$folder/{rank}\n{_IS_RUNNING}"
        checks = self._login.guard + checks
        return shell.stream(self._login.shell, checks, _ATTACH + python.words_of(command))

    async def dismiss(self, rank: int, *, is_live: bool) -> None:
        await self._run(f"node=$folder/{rank}\nis_live={'yes' * is_live}\n{_DISMISS}true")

    async def shrink(self, job: str) -> None:
        await self._run(shell.variables(job=job) + _SHRINK)

    async def cancel(self, job: str) -> None:
        await self._run(f"scancel --quiet {shlex.quote(job)}")

    async def remove_node(self, rank: int) -> None:
        await self._run(f'{_REMOVE}remove "$folder/{rank}/home" && remove "$folder/{rank}"')

    async def remove(self) -> None:
        """The record goes last: it shows that there is something left to remove."""
        await self._run(
            f'{_REMOVE}for each in "$folder"/*/home; do remove "$each" || exit; done\n'
            'remove "$folder" || exit\nrmdir "$root" 2>/dev/null || true'
        )

    async def _run(self, script: str, data: bytes = b"") -> str:
        return await self._login.run(self._paths + script, data)


async def all_files(login: Login) -> list[Files]:
    return parse(await login.run(f'{_LOOK}for each in "$root"/*; do look "$each"; done'))


def parse(output: str) -> list[Files]:
    found: list[Files] = []
    record, job, folder, said = None, None, "", ""
    for name, _, value in (line.partition(" ") for line in output.split("\n")):
        if name == "record":
            record, job, said = None, None, ""
            with suppress(ValueError):  # A workdir may also hold what is not ours.
                record = Record.model_validate_json(value)
        elif name == "folder":
            folder = value
        elif name == "job":
            job = value
        elif name == "said":
            said += f"{value}\n"
        elif record and name == "rank" and value.isdigit() and int(value) < len(record.nodes):
            found.append(Files(record, folder, int(value), job, shell.last_words(said), {}))
        elif found and found[-1].record is record and name:
            found[-1].marks[name] = value
    return found
