import hashlib
import os

import pytest

from skybus import _hashes
from skybus._hashes import FileChanged, HashCache, read_blocks
from skybus._scan import scan


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").write_text("one")
    return tmp_path / "data"


def look(path):
    return scan(str(path)).files[0]


def digest(file, tmp_path):
    cache = HashCache(tmp_path / "home" / "cache", file.source)
    result = cache.digest(file)
    cache.save()
    return result


def test_a_settled_file_is_not_read_again(data, tmp_path, monkeypatch):
    monkeypatch.setattr(_hashes, "SETTLE_NANOSECONDS", 0)
    file = look(data)
    digest(file, tmp_path)
    data.unlink()
    assert digest(file, tmp_path) == hashlib.sha256(b"one").hexdigest()


def test_a_fresh_file_is_read_again(data, tmp_path, monkeypatch):
    monkeypatch.setattr(_hashes, "SETTLE_NANOSECONDS", 10**12)
    file = look(data)
    digest(file, tmp_path)
    data.write_text("two")
    assert digest(file, tmp_path) == hashlib.sha256(b"two").hexdigest()


def test_an_edit_that_restores_the_time_is_seen(data, tmp_path, monkeypatch):
    monkeypatch.setattr(_hashes, "SETTLE_NANOSECONDS", 0)
    before = look(data)
    digest(before, tmp_path)
    while data.stat().st_ctime_ns == before.status.st_ctime_ns:
        data.write_text("two")
    os.utime(data, ns=(before.status.st_atime_ns, before.status.st_mtime_ns))
    assert digest(look(data), tmp_path) == hashlib.sha256(b"two").hexdigest()


def test_a_damaged_cache_is_ignored(data, tmp_path, monkeypatch):
    monkeypatch.setattr(_hashes, "SETTLE_NANOSECONDS", 0)
    expected = digest(look(data), tmp_path)
    (cache_file,) = (tmp_path / "home/cache/hashes").iterdir()
    cache_file.write_text('{"cut')
    assert digest(look(data), tmp_path) == expected


def test_a_file_may_grow_but_not_shrink_while_it_is_read(data):
    file = look(data)
    data.write_text("one more")
    assert b"".join(read_blocks(file)) == b"one"
    data.write_text("o")
    with pytest.raises(FileChanged):
        list(read_blocks(file))
