"""`status` on a server with 10,000 managed jobs, of which only the list of clusters is played."""

import pytest
from click.testing import CliRunner

from skybus._cli.app import skybus
from skybus._transport import Transport

FIELDS = {"status": "UP", "num_nodes": 1, "nodes": [], "hourly_price": 0}
CLUSTERS = [
    *({"id": f"{n}", "name": f"train-{n:04}", "managed_by": f"job {n}"} for n in range(10_000)),
    {"id": "w", "name": "work", "managed_by": None},
]


@pytest.fixture
def status(monkeypatch, tmp_path):
    def run(*words, clusters=CLUSTERS):
        def call(_, method, path, query):
            chosen = [
                each | FIELDS
                for each in (clusters if path == "/clusters" else ())
                if query.get("search", "") in each["name"]
                and not (query["skip_managed"] and each["managed_by"])
            ]
            start = query.get("after") or 0
            end = start + query.get("limit", 0)
            sent.extend(chosen[start:end])
            return {"items": chosen[start:end], "next": end if chosen[end:] else None}

        sent = []
        monkeypatch.setattr(Transport, "call", call)
        env = {"SKYBUS_ENDPOINT": "http://127.0.0.1:1", "SKYBUS_TOKEN": "t"}
        result = CliRunner().invoke(skybus, ["status", *words], env=env | {"SKYBUS_HOME": home})
        assert result.exit_code == 0, result.output
        return [line.split()[0] for line in result.stdout.splitlines()[1:]], len(sent), result

    home = str(tmp_path)
    return run


def test_the_table_leaves_out_a_crowd_of_managed_clusters_and_says_so(status):
    shown, sent, result = status()
    assert (shown, sent) == (["work"], 101)
    assert "-v" in result.stderr
    assert "No clusters" not in status(clusters=CLUSTERS[:-1])[2].stdout
    assert len(status(clusters=CLUSTERS[:99])[0]) == 99
    assert len(status("-v", clusters=CLUSTERS[:250])[0]) == 250


@pytest.mark.parametrize(
    ("patterns", "expected", "sent"),
    [
        (["work", "train-0007"], ["train-0007", "work"], 2),
        (["*-999[78]"], ["train-9997", "train-9998"], 10),
        (["w?rk", "wor"], ["work"], 2),
    ],
)
def test_a_name_or_a_glob_reads_only_what_is_like_it(status, patterns, expected, sent):
    assert status(*patterns)[:2] == (expected, sent)
