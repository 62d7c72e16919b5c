"""Real jobs' lines reach a collector and CloudWatch, which is moto, through outages and a kill."""

import json

import boto3
from moto.server import ThreadedMotoServer

from tests.log_receiver import log_receiver
from tests.system.deployment import wait_for_file
from tests.system.managing import Managing
from tests.waiting import until

KEYS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy-secret"}


def test_tagged_lines_reach_both_stores(bus, tmp_path, port, monkeypatch, request):
    offline = {"AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "127.0.0.1"}
    for name, value in offline.items():
        monkeypatch.setenv(name, value)
    (credentials := tmp_path / "credentials").write_text(
        "[default]\n" + "".join(f"{name} = {value}\n" for name, value in KEYS.items())
    )
    url, group = f"http://127.0.0.1:{port}", {"logGroupName": "team/logs"}
    aws = {"region": "us-west-2", "endpoint": url, "credentials_file": str(credentials)}
    aws |= {"log_group_name": "team/logs", "additional_tags": {"tier": 1}}
    cloudwatch = boto3.client("logs", "us-west-2", endpoint_url=url, **KEYS)

    def events():
        streams = (
            cloudwatch.describe_log_groups()["logGroups"]
            and (cloudwatch.describe_log_streams(**group)["logStreams"])
        )
        return [
            json.loads(event["message"]) | {"stream": name}
            for name in (stream["logStreamName"] for stream in streams)
            for event in cloudwatch.get_log_events(**group, logStreamName=name)["events"]
        ]

    def restart():
        bus.kill("log-aggregator")
        bus.spawn("log-aggregator", **offline)
        bus.start("log-aggregator")

    with log_receiver() as collector:
        restart()
        otlp = {"endpoint": f"{collector.url}/v1/logs"}
        bus.configure(logs={"store": ["aws", "otlp"], "aws": aws, "otlp": otlp})
        script = f"echo one; {wait_for_file(tmp_path / 'go')}; printf two"
        job = bus.launch("dev", f"name: train\nnum_nodes: 2\nrun: {script}")
        until(lambda: len(collector.lines) == 2)  # CloudWatch is down, and holds up nothing.
        until(
            lambda: "cannot be forwarded to aws" in (bus.folder / "log-aggregator.log").read_text()
        )
        collector.judge = lambda _: 503
        (tmp_path / "go").touch()
        assert bus.finish(job)[1].count(b"two") == 2
        managed = Managing(bus).launch("name: sweep\nrun: echo three")
        Managing(bus).finish(managed)
        until(lambda: collector.calls[-1][0] == 503)
        restart()

        collector.judge = lambda _: 200
        moto = ThreadedMotoServer("127.0.0.1", port, verbose=False)
        moto.start()
        request.addfinalizer(moto.stop)
        until(lambda: len(collector.lines) >= 5 and len(events()) >= 5)
        bus.configure()

    plain = {"kind": "job", "cluster": "dev", "job": job.id, "job_name": "train", "uid": job.uid}
    task = Managing(bus).tasks(managed)[0]
    of_task = {"kind": "managed_job", "job": managed, "task": 0, "cluster": task["cluster"]}
    expected = [
        (text, tags | {"rank": rank, "offset": offset, "attempt": 1, "user": "tester"})
        for text, tags, ranks, offset in [
            ("one", plain, 2, 0),
            ("three", of_task, 1, 0),
            ("two", plain, 2, 4),
        ]
        for rank in range(ranks)
    ]
    lines = sorted(collector.lines, key=lambda line: (line["text"], line["skybus.rank"]))
    in_aws = sorted(events(), key=lambda event: (event["message"], event["rank"]))
    for (text, tags), line, event in zip(expected, lines, in_aws, strict=True):
        assert {f"skybus.{k}": v for k, v in tags.items()}.items() <= line.items()
        assert (
            tags | {"message": text, "workspace": "default", "tier": "1"}
        ).items() <= event.items()
        assert line["text"] == text
    assert in_aws[1]["stream"] == f"skybus-default/dev/job-1/attempt-1/rank-1/{job.uid[:16]}"
    assert "dummy-secret" not in (bus.folder / "log-aggregator.log").read_text()
