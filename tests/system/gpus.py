"""A stand-in for nvidia-smi, which says what a test has written down."""

import shlex

QUERY = "--query-gpu=index,uuid,utilization.gpu,memory.used,memory.total,power.draw,temperature.gpu"


class NvidiaSmi:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(exist_ok=True)
        self._listing = folder / "listing"
        self.program = folder / "nvidia-smi"
        self.program.write_text(
            "#!/bin/sh\n"
            f'[ "$*" = "{QUERY} --format=csv,noheader,nounits" ] || exit 6\n'
            f"echo >>{shlex.quote(str(folder / 'calls'))}\n"
            f"exec cat {shlex.quote(str(self._listing))}\n"
        )
        self.program.chmod(0o755)
        self.show()

    def calls(self):
        return (self.folder / "calls").stat().st_size

    def show(self, *percents):
        rows = (f"{n}, GPU-{n}abc, {p}, 1024, 81920, 250.5, 6{n}\n" for n, p in enumerate(percents))
        draft = self._listing.with_suffix(".draft")
        draft.write_text("".join(rows))
        draft.replace(self._listing)
