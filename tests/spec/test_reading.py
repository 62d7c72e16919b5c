"""Encodings, YAML's own features, and the limits."""

import codecs

import pytest

from skybus_shared.spec import MAX_FILE_BYTES, Overrides, SpecError, load

TEXT = "name: demo\nenvs:\n  CITY: Zürich\n  IDS: [1, é]\nrun: |\n  echo one\n  echo two\n"
SAVED = {
    "UTF-8": TEXT.encode(),
    "UTF-8 with a BOM": TEXT.encode("utf-8-sig"),
    "text with a BOM": "\ufeff" + TEXT,
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "PowerShell's UTF-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    "UTF-16 with no BOM": TEXT.encode("utf-16-le"),
    "big-endian UTF-16 with no BOM": TEXT.encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
    "Windows-1252": TEXT.encode("cp1252"),
    "document markers": f"---\n{TEXT}...\n---\n# nothing more\n".encode(),
}


@pytest.mark.parametrize("source", SAVED.values(), ids=list(SAVED))
def test_a_file_reads_the_same_however_it_was_saved(source):
    [task] = load(source).workload.tasks
    assert (task.name, task.run) == ("demo", "echo one\necho two\n")
    assert task.envs == {"CITY": "Zürich", "IDS": "[1, é]"}


def test_a_guessed_encoding_is_reported():
    assert load("\n\nrun: echo é".encode("cp1252")).warnings == [
        "line 3: the file is not UTF-8 and was read as Windows-1252. Save it as UTF-8."
    ]


def test_a_tilde_as_a_key_is_the_home_folder_and_not_null(read_task):
    assert read_task("file_mounts: {~: dotfiles}").file_mounts == {"~": "dotfiles"}


def test_merge_keys_prefer_own_keys_then_earlier_anchors(read_task):
    task = read_task("""
        resources:
          ordered:
            - &small {cpus: 2, memory: 4}
            - &large {cpus: 8, disk_size: 100}
            - memory: 64
              <<: [*small, *large]
    """)
    last = task.resources[-1]
    assert (last.cpus, last.memory, last.disk_size) == ("2", "64", 100)


def test_a_flag_changes_no_other_user_of_an_anchor(read_task):
    task = read_task(
        "config: {ssh: &shared {provision_timeout: 1}, kubernetes: *shared}",
        config=["kubernetes.provision_timeout=2"],
    )
    assert (task.config.ssh.provision_timeout, task.config.kubernetes.provision_timeout) == (1, 2)


def test_free_form_values_get_yamls_types_but_times_stay_text(read_task):
    task = read_task("""
        config:
          slurm:
            sbatch_options: {time: 1:00:00, exclusive: yes, nice: 5, mode: 0755, share: .5,
                             account: '5', day: 2025-01-02, comment: null}
    """)
    assert task.config.slurm.sbatch_options == {
        "time": "1:00:00",
        "exclusive": True,
        "nice": 5,
        "mode": 0o755,
        "share": 0.5,
        "account": "5",
        "day": "2025-01-02",
        "comment": None,
    }


def laughs(merge):
    lines = ["a0: &a0 {x: y}"]
    for level in range(1, 30):
        below = ", ".join([f"*a{level - 1}"] * 9)
        lines.append(f"a{level}: &a{level} " + (f"{{<<: [{below}]}}" if merge else f"[{below}]"))
    return "\n".join(lines)


def many(count, pattern):
    return ", ".join(pattern.format(index) for index in range(count))


EXPANDS = "more than 8 MiB"
RUNAWAY = {
    "a byte too large": ("#" * MAX_FILE_BYTES + "\n", "larger than 1 MiB"),
    "large once encoded": ("#" + "é" * (MAX_FILE_BYTES // 2), "larger than 1 MiB"),
    "brackets": ("run: " + "[" * 500_000, "more than 64 levels"),
    "dashes": ("- " * 400_000, "more than 64 levels"),
    "depth through aliases": (
        "a0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 100)),
        "more than 64 levels",
    ),
    "depth in JSON text": (
        "service: {readiness_probe: {path: /, post_data: '" + "[" * 99 + "]" * 99 + "'}}",
        "more than 64 levels",
    ),
    "an alias to itself": ("envs: &a {A: *a}", "no complete anchor"),
    "aliases of aliases": (laughs(merge=False), EXPANDS),
    "merges of merges": (laughs(merge=True), EXPANDS),
    "a long text, often aliased": (f"a: &a {'x' * 500_000}\nb: [{many(99, '*a')}]", EXPANDS),
    "a long env, often used": (f"envs: {{A: {'x' * 500_000}}}\nworkdir: {'$A' * 99}", EXPANDS),
    "many labels in many alternatives": (
        f"resources: {{labels: {{{many(5000, 'k{}: v')}}}, any_of: [{many(99, '{{cpus: 1{}}}')}]}}",
        EXPANDS,
    ),
    "alternatives": (
        f"resources: {{gpus: {{{many(30, 'G{}')}}}, any_of: [{many(30, '{{zone: z{}}}')}]}}",
        "more than 512 alternatives",
    ),
    "tag directives": ("".join(f"%TAG !t{n}! x\n" for n in range(50_000)) + "---", "%TAG lines"),
    "tasks": ("---\nrun: x\n" * 513, "more than 512 tasks"),
}


@pytest.mark.parametrize(("text", "cause"), RUNAWAY.values(), ids=list(RUNAWAY))
def test_a_runaway_file_is_refused(text, cause):
    with pytest.raises(SpecError, match=cause):
        load(text)


def test_a_long_flag_cannot_be_multiplied_by_the_tasks():
    with pytest.raises(SpecError, match=EXPANDS):
        load("---\nrun: x\n" * 100, Overrides(env={"A": "x" * 500_000}))


def test_a_file_at_the_limits_loads():
    script = "x" * (MAX_FILE_BYTES - len("run: "))
    assert load(f"run: {script}".encode()).workload.tasks[0].run == script
    assert len(load("name: all\n" + "---\nrun: x\n" * 512).workload.tasks) == 512
