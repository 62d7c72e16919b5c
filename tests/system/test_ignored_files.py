"""Each kind of local path is sent by the same rules."""

FILES = {
    ".gitignore": "*.pt\n!best.pt\n/top",
    "sub/.gitignore": "!own.pt",
    **dict.fromkeys(["top", "a.pt", "best.pt", "sub/top", "sub/b.pt", "sub/own.pt"], ""),
}
SENT, LEFT_OUT = ["best.pt", "sub/own.pt", "sub/top"], ["a.pt", "sub/b.pt", "top"]


def test_a_workdir_a_mount_and_a_buckets_source_leave_out_the_same_and_say_so(skybus, tmp_path):
    for folder in "code", "data", "stored":
        (tmp_path / folder / "sub").mkdir(parents=True)
        for name, text in FILES.items():
            (tmp_path / folder / name).write_text(text)
    task = """
workdir: code
run: for folder in . ~/data; do (cd $folder; find * -type f ! -name '.*' | sort); done
file_mounts:
  ~/data: data
"""
    assert skybus("launch", "-c", "picky", "-", stdin=task).out.split() == SENT * 2
    (tmp_path / "task.yaml").write_text(task + "  ~/stored: {name: bucket, source: stored}")
    uploads = skybus.json("validate", "task.yaml", "--check-paths")["uploads"]
    assert [list(each["left_out"]) for each in uploads] == [LEFT_OUT] * 3
