"""Envs, secrets and substitution."""

import traceback

import pytest

from skybus_shared.spec import (
    GitWorkdir,
    ManagedSecret,
    Overrides,
    SpecError,
    describe,
    fill_secrets,
    load,
)


@pytest.mark.parametrize(
    "text", ["1.10", "010", "no", "true", "1e-4", "0x1F", "1_000", "12:30", "2025-01-02", "[0,1]"]
)
def test_an_env_keeps_its_spelling(read_task, text):
    assert read_task(f"envs:\n  ON: {text}\n").envs == {"ON": text}


def test_envs_are_filled_in_where_skypilot_fills_them(read):
    loaded = read(
        """
        envs: {REF: main, STORE: S3, N: 1, EMPTY: '', DIR: }
        workdir: {url: u, ref: $REF}
        file_mounts:
          /in/${REF}: $DIR/$REFS/${EMPTY:-a}/${UNSET:-b}/${REF:-c}
          /out: {name: b-$REF, store: $STORE}
        volumes: {/v: $REF}
        service: {replicas: $N}
        resources: {image_id: $REF}
        run: echo $REF
        """,
        env={"N": "3", "DIR": 'a"b\\1\n$REF'},
    )
    [task] = loaded.workload.tasks
    assert task.workdir == GitWorkdir(url="u", ref="main")
    assert task.file_mounts["/in/main"] == 'a"b\\1\n$REF/$REFS/a/b/main'
    assert (task.file_mounts["/out"].name, task.file_mounts["/out"].store) == ("b-main", "s3")
    assert (task.volumes["/v"].name, task.service.replicas) == ("main", 3)
    assert (task.run, task.resources[0].image_id) == ("echo $REF", "$REF")
    [warning] = loaded.warnings
    assert warning.startswith("task.yaml:8: variables are not filled in under resources.image_id")


def test_the_callers_environment_is_not_read(read_task, monkeypatch):
    monkeypatch.setenv("DATA", "/data")
    assert read_task("workdir: $DATA").workdir == "$DATA"


def test_secrets_are_kept_apart_and_filled_in_later(read):
    loaded = read(
        """
        secrets: {TOKEN: hunter2, PIN: 010, KEY: , STORED: }
        workdir: {url: 'https://$TOKEN@host/$STORED'}
        """,
        secrets={"KEY": "hunter3"},
    )
    [task] = loaded.workload.tasks
    values = {name: secret.get_secret_value() for name, secret in loaded.secrets.items()}
    assert values == {"TOKEN": "hunter2", "PIN": "010", "KEY": "hunter3"}
    assert (task.secrets, task.managed_secrets) == (list(values), [ManagedSecret(name="STORED")])
    assert fill_secrets(task.workdir.url, values) == "https://hunter2@host/${STORED}"
    described = describe(loaded.workload)
    assert described["tasks"][0]["secrets"] == dict.fromkeys([*values, "STORED"], "<redacted>")
    assert "hunter" not in f"{loaded} {described} {loaded.workload.model_dump_json()}"


def test_references_to_stored_secrets(read_task):
    task = read_task("""
        secrets: [secrets:A, secrets:workspace.B]
        managed_secrets: [C, personal.D: {mount_path: ~/.netrc}]
    """)
    assert {(s.name, s.scope, s.mount_path) for s in task.managed_secrets} == {
        ("A", None, None),
        ("B", "workspace", None),
        ("C", None, None),
        ("D", "personal", "~/.netrc"),
    }
    assert task.secrets == []


CROSSED = {
    "--env for a secret": ("secrets: {T: }", {"env": {"T": "hunter2"}}),
    "--secret for an env": ("envs: {T: }", {"secrets": {"T": "hunter2"}}),
    "both flags": ("run: x", {"env": {"T": "other"}, "secrets": {"T": "hunter2"}}),
    "both sections": ("envs: {T: other}\nsecrets: {T: hunter2}", {}),
}


@pytest.mark.parametrize(("text", "flags"), CROSSED.values(), ids=list(CROSSED))
def test_a_name_that_is_a_secret_anywhere_is_a_secret(read, text, flags):
    loaded = read(text, **flags)
    [task] = loaded.workload.tasks
    assert (task.envs, task.secrets, task.managed_secrets) == ({}, ["T"], [])
    assert loaded.secrets["T"].get_secret_value() == "hunter2"


@pytest.mark.parametrize(
    "text",
    [
        "secrets:\n  T=hunter2",
        "secrets:\n  - T=hunter2",
        "secrets:\n  - T: hunter2",
        "secrets:\n  - hunter2",
        "secrets: {T:hunter2}",
        "secrets: {T:hunter2, T:hunter2}",
        "secrets:\n  T: *hunter2",
        "secrets:\n  T: !hunter2",
        "secrets:\n  T: !hunter2!x y",
        "secrets:\n  T: @hunter2",
        'secrets:\n  T: "hunter2',
        "secrets:\n  T: hunter2: x",
        "secrets:\n  T: hunter2\n  T: hunter2",
        "secrets:\nT: hunter2",
        "secret:\n  T: hunter2",
        "managed_secrets: {T: hunter2}",
        "secrets: {T: hunter2}\nfile_mounts: {/d: {name: b, store: $T}}",
        "secrets: {T: hunter2}\n---\nsecrets: {T: hunter22}",
    ],
)
def test_a_slip_near_a_secret_does_not_show_it(text):
    with pytest.raises(SpecError) as caught:
        load(text)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + repr(caught.value)


def test_a_bad_secret_flag_does_not_show_it(refusal):
    message = refusal("run: x", secrets={"T hunter2": "x"})
    assert message.startswith("--secret: this is not a variable's name")
    assert "hunter2" not in message + repr(Overrides(secrets={"T": "hunter2"}))


def test_half_a_registry_login_is_warned_about(read):
    [warning] = read("envs: {SKYPILOT_DOCKER_USERNAME: u, SKYPILOT_DOCKER_SERVER: s}").warnings
    assert "needs SKYPILOT_DOCKER_PASSWORD" in warning
