"""Packs what deploy/Dockerfile describes, with no Docker engine and no download.

The base is the testbed's Debian 12 with its Python 3.11. Skybus is installed from its wheel, and
its dependencies are copied from the environment that runs the tests. The clouds' SDKs, git and ssh
are left out. The user, folders, variables and command are read from the Dockerfile.
"""

import hashlib
import json
import re
import sys
import sysconfig
import tarfile
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.infra.beds import run

ROOT = Path(__file__).parents[3]
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
PACKAGES = "opt/skybus/lib/python3.11/site-packages"
# Scripts, and a quarter of the whole: the Kubernetes client's typed layer, which is never loaded.
UNUSED = re.compile(r"\.|kubernetes/(aio/)?client/(api|models)/(?!(__pycache__/)?__init__)")
BORROWED = Path(sysconfig.get_path("purelib"))


def said(pattern):
    [words] = re.findall(pattern, DOCKERFILE, re.MULTILINE)
    return words


def pack(base_archive, folder, repository, tags):
    """Returns an archive as `docker save` writes one."""
    assert sys.version_info[:2] == (3, 11), "The borrowed packages must suit Debian's Python."
    with tarfile.open(base_archive) as base:
        config = json.load(base.extractfile("config.json"))
        (folder / "base.tar").write_bytes(base.extractfile("layer.tar").read())
    _fill(folder / "root", folder)
    (folder / "borrowed").write_text("\n".join(_dependencies()))
    packing = ["tar", "--numeric-owner", "--file", folder / "skybus.tar"]
    run(*packing, "--create", "-C", folder / "root", ".")
    listed = ["--no-recursion", "--files-from", folder / "borrowed"]
    run(*packing, "--append", "-C", BORROWED, f"--transform=s,^,./{PACKAGES}/,S", *listed)

    with (folder / "skybus.tar").open("rb") as layer:
        config["rootfs"]["diff_ids"] += [
            f"sha256:{hashlib.file_digest(layer, 'sha256').hexdigest()}"
        ]
    config["config"]["Env"] += said(r"^ENV (.*)").split()
    config["config"] |= {
        "User": said(r"^USER (.*)"),
        "WorkingDir": said(r"^WORKDIR (.*)"),
        "Cmd": json.loads(said(r"^CMD (.*)")),
    }
    layers, names = ["base.tar", "skybus.tar"], [f"{repository}:{tag}" for tag in tags]
    manifest = [{"Config": "config.json", "RepoTags": names, "Layers": layers}]
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "manifest.json").write_text(json.dumps(manifest))
    run(
        "tar",
        "-cf",
        "image.tar",
        "--remove-files",
        "manifest.json",
        "config.json",
        *layers,
        cwd=folder,
    )
    return folder / "image.tar"


def _fill(root, scratch):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", scratch, cwd=ROOT)
    environment = root / "opt/skybus"
    run("/usr/bin/python3", "-m", "venv", "--without-pip", environment)
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    run(*pip, "install", "--no-deps", "--no-index", *scratch.glob("*.whl"))
    script = environment / "bin/skybus"
    script.write_text(re.sub(r"\A#!.*", "#!/opt/skybus/bin/python", script.read_text()))
    target, link = said(r"ln -s (\S+) /(\S+)")
    (root / link).parent.mkdir(parents=True)
    (root / link).symlink_to(target)

    number, name = said(r"useradd --create-home --uid (\d+) (\w+)")
    (root / "etc").mkdir()
    accounts = f"root:x:0:0::/root:/bin/sh\n{name}:x:{number}:{number}::/home/{name}:/bin/sh\n"
    (root / "etc/passwd").write_text(accounts)
    owned = [f"/home/{name}", *said(r"install -d .* -m 0700 (.*) \\").split()]
    run("install", "-d", "-o", number, "-g", number, "-m", "0700", *(f"{root}{p}" for p in owned))


def _dependencies():
    """Their files, bytecode included, relative to site-packages."""
    removed = said(r"pip uninstall --yes (.*)").split()
    waiting, seen = [("skybus", ""), ("kubernetes", "")], set()
    while waiting:
        name, extra = wanted = waiting.pop()
        if wanted in seen or name in removed:
            continue
        seen.add(wanted)
        for needed in map(Requirement, distribution(name).requires or ()):
            if not needed.marker or needed.marker.evaluate({"extra": extra}):
                waiting += [(canonicalize_name(needed.name), each) for each in ("", *needed.extras)]
    names = {name for name, _ in seen} - {"skybus"}
    files = (str(file) for name in names for file in distribution(name).files)
    return sorted(file for file in files if not UNUSED.match(file) and (BORROWED / file).exists())
