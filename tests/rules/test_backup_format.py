"""The archive is built here as docs/backups.md describes it, so that format 1 stays readable."""

import gzip
import hashlib
import io
import json
import lzma
import random
import tarfile

import pytest

from skybus_standalone.backups import archive, loading
from skybus_standalone.backups.archive import BackupError

MANIFEST = {
    "kind": "skybus-backup",
    "format": 1,
    "release": "0.1.0",
    "created_at": "2026-01-02T03:04:05Z",
    "schemas": {
        "alerts": {
            "revision": "0001",
            "tables": {"beginning": {"columns": ["time"], "rows": 1}},
            "sequences": {"alerts_number_seq": 7},
        }
    },
    "has_objects": True,
    "home_files": [],
}
FILES = {
    "tables/alerts/beginning/000000.tsv": b"2026-01-01 00:00:00+00\n",
    "objects/uploads/é/" + "long" * 40: bytes(range(256)) * 3,
}


def packed(files=FILES, **changes):
    files = {"manifest.json": json.dumps(MANIFEST | changes).encode(), **files}
    sums = (f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in files.items())
    files["SHA256SUMS"] = "".join(sums).encode()
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as tar:
        for name, data in files.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def contents(data):
    return {name: file.read() for name, _, file in archive.members(io.BytesIO(data))}


def check(data):
    loading.require_known(manifest := archive.verify(io.BytesIO(data)))
    return manifest


def test_format_1_is_read_plain_or_compressed_and_with_more_in_it():
    for data in packed(), gzip.compress(packed()), packed(FILES | {"later": b"1"}, later=1):
        assert check(data).schemas["alerts"].sequences == {"alerts_number_seq": 7}
        assert FILES.items() <= contents(data).items()


def test_what_we_write_is_that_format():
    writer = archive.Writer(buffer := io.BytesIO(), archive.Manifest(**MANIFEST))
    for name, data in FILES.items():
        writer.add(name, data)
    writer.finish()
    written = contents(buffer.getvalue())
    assert list(written) == list(contents(packed()))
    assert json.loads(written["manifest.json"]) == MANIFEST
    assert check(buffer.getvalue()).release == "0.1.0"


def test_no_cut_or_changed_byte_passes_with_other_contents():
    whole = packed()
    end, expected = len(whole.rstrip(b"\0")), contents(whole)
    for at in range(0, end, 13):
        with pytest.raises(BackupError):
            check(whole[:at])
        changed = whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        try:
            check(changed)
        except BackupError:
            continue
        assert contents(changed) == expected, "only padding may change unnoticed"


XZ = lzma.compress(packed({"objects/a": random.Random(1).randbytes(99_999)}), preset=0)
NEWER = {"release": "7.0"}
AHEAD = {"revision": "9999", "tables": {}, "sequences": {}}
REFUSED = {
    "nothing": (b"", "not a Skybus backup"),
    "another file": (b"hello" * 500, "not a Skybus backup"),
    "cut, compressed": (gzip.compress(packed())[:-300], "cut short|not a Skybus"),
    "damaged, compressed": (XZ[:-999] + bytes(9) + XZ[-990:], "damaged"),
    "a path that leads out": (packed({"objects/../../x": b""}), "damaged"),
    "a newer format": (packed(**NEWER, format=2, schemas=[]), "Upgrade to 7.0"),
    "newer tables": (packed(**NEWER, schemas={"alerts": AHEAD}), "9999. Upgrade to 7.0"),
    "a newer service": (packed(**NEWER, schemas={"novel": AHEAD}), "Upgrade to 7.0"),
}


@pytest.mark.parametrize(("data", "words"), REFUSED.values(), ids=list(REFUSED))
def test_refusals_name_their_cause(data, words):
    with pytest.raises(BackupError, match=words):
        check(data)
