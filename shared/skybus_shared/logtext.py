"""Turns the logs of a job's ranks into one stream for a person to read."""

from typing import Literal

MAX_HELD_BYTES = 64 * 1024
GapCause = Literal["lost", "expired", "capped", "evicted"]
_WHY_REMOVED = {
    "expired": "they were older than logs.keep_days",
    "capped": "the log was over logs.max_log_gb",
    "evicted": "all logs together were over logs.max_total_gb",
}


def gap_in_words(rank: int, size: int | None, cause: str) -> str:
    if size is None:
        return f"some of rank {rank}'s output may be missing here"
    fate = f"removed here: {_WHY_REMOVED[cause]}" if cause in _WHY_REMOVED else "lost here"
    return f"{size:,} bytes of rank {rank}'s output were {fate}"


def lone_rank(asked_for: int | None, num_nodes: int) -> int | None:
    """A one-node job can have more ranks, which only get its files and `setup`."""
    return 0 if asked_for is None and num_nodes == 1 else asked_for


class LogText:
    """Starts each line and each `\\r` redraw with `(rank N) `.

    The bytes of a `lone_rank` are passed on untouched, for as long as no other rank has spoken.
    A partial line is held until it ends, grows past MAX_HELD_BYTES or is flushed. If another
    rank then speaks, it gets a new line, so two ranks never share one.
    """

    def __init__(self, *, lone_rank: int | None) -> None:
        self._lone_rank = lone_rank
        self._held: dict[int, bytes] = {}
        self._line_owner: int | None = None  # The rank whose text is on the unfinished line.
        self._after_prefix = False
        self._interrupted: set[int] = set()  # Ranks whose line we ended for them.

    def feed(self, rank: int, data: bytes) -> bytes:
        if rank == self._lone_rank:
            self._line_owner = None if data.endswith(b"\n") else rank
            return data
        self._lone_rank = None
        pieces = (self._held.pop(rank, b"") + data).splitlines(keepends=True)
        if pieces and pieces[-1][-1] not in b"\r\n" and len(pieces[-1]) <= MAX_HELD_BYTES:
            self._held[rank] = pieces.pop()
        return b"".join(self._place(rank, piece) for piece in pieces)

    def flush(self) -> bytes:
        held, self._held = self._held, {}
        return b"".join(self._place(rank, piece) for rank, piece in held.items())

    def remark(self, words: str) -> bytes:
        """A line of ours, among the job's."""
        before = self.flush() + (b"" if self._line_owner is None else b"\n")
        self._line_owner = None
        return before + f"[skybus: {words}]\n".encode()

    def _place(self, rank: int, piece: bytes) -> bytes:
        """Lays out one piece: some text, a line ending, or both."""
        only_an_ending = piece in (b"\r", b"\n", b"\r\n")
        prefix = b"(rank %d) " % rank
        if self._line_owner == rank:
            lead = b"" if self._after_prefix or only_an_ending else prefix
        elif piece == b"\r":
            return b""
        elif only_an_ending and rank in self._interrupted:
            self._interrupted.remove(rank)
            return b""
        elif self._line_owner is None:
            lead = prefix
        else:
            self._interrupted.add(self._line_owner)
            lead = b"\n" + prefix
        self._interrupted.discard(rank)
        self._line_owner = None if piece.endswith(b"\n") else rank
        self._after_prefix = piece[-1] not in b"\r\n"
        return lead + piece
