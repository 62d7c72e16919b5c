"""Pages of saved files, from manifests in a real folder."""

import pytest

from skybus_gateway.saved_files import read_page
from skybus_shared import manifest
from skybus_shared.contracts.base import Refusal
from skybus_shared.runtime.objects.folder import FolderStore

SAVES = {0: 3000, 1: 0, 4: 1000}
KEYS = {rank: f"rank-{rank}" for rank in SAVES}
ALL = [
    (rank, manifest.Entry(f"{number:05}-caf\udce9-{'x' * (number % 200)}", "file", "0" * 64))
    for rank, count in SAVES.items()
    for number in range(count)
]


@pytest.fixture
def objects(tmp_path):
    for rank, key in KEYS.items():
        (tmp_path / key).write_bytes(manifest.encode(entry for at, entry in ALL if at == rank))
    return FolderStore(tmp_path)


@pytest.mark.parametrize("limit", [333, 1000])
async def test_the_pages_hold_every_file_once_and_none_is_empty(objects, limit):
    page, after = await read_page(objects, KEYS, None, limit)
    pages = [page]
    while after:
        page, after = await read_page(objects, KEYS, after, limit)
        pages.append(page)
    assert pages == [ALL[start : start + limit] for start in range(0, len(ALL), limit)]


async def test_a_cursor_of_an_earlier_save_or_of_no_page_is_refused(objects):
    _, after = await read_page(objects, KEYS, None, 1)
    with pytest.raises(Refusal, match="has saved again"):
        await read_page(objects, KEYS | {4: "newer"}, after, 1)
    with pytest.raises(Refusal, match="not the `next`"):
        await read_page(objects, KEYS, after.rpartition(".")[0] + ".5", 1)
