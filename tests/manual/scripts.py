"""What the manual's shell examples call, and which of them can run in a test."""

import re
import shlex
from itertools import dropwhile
from typing import NamedTuple

HARMLESS = {
    *("skybus", "python", "python3", "curl", "jq", "openssl", "cat", "cd", "chmod", "cp", "date"),
    *("echo", "eval", "export", "grep", "head", "ls", "mkdir", "printf", "sed", "touch", "umask"),
    *("base64", "rm", "sort", "tail"),
}
# These install things, or need a system that the tests lack. A block that calls one is not run.
ELSEWHERE = {
    *("make", "pip", "source", "git", "sudo", "docker", "helm", "kubectl", "aws", "nebius"),
    *("ssh", "scp", "rsync", "nats-server", "prometheus", "npm"),
}
HERE_DOCUMENT = re.compile(r"^(.*)<<-? ?'?(\w+)'?(.*)\n((?:.*\n)*?)\2$", re.M)
_SUBSTITUTION = re.compile(r"\$\(([^()]*)\)")
_KEYWORDS = {"{", "}", "!", "if", "then", "else", "fi", "while", "until", "do", "done"}


class Step(NamedTuple):
    script: str
    shown: list[str]  # Lines of its output.


def steps(block):
    """A `console` block has each command after a prompt, and then some of its output."""
    if block.language == "sh":
        return [Step(block.text, [])]
    parts = re.findall(r"^\$ ((?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", block.text, re.M)
    assert parts, f"{block.where} has no prompt"
    return [Step(script, output.splitlines()) for script, output in parts]


def script_of(block):
    return "".join(step.script for step in steps(block))


def commands(script):
    """The words of each simple command, without its variables and redirections."""
    script = HERE_DOCUMENT.sub(r"\1\3", script).replace("\\\n", " ")
    while inner := _SUBSTITUTION.search(script):
        yield from commands(inner[1])
        script = script.replace(inner[0], "1")  # It passes for a name, a number or a path.
    functions = re.findall(r"^(\w+)\(\) ", script, re.M)
    for line in script.splitlines():
        for words in _split(re.sub(r"(?<=\s)[12]>", ">", line)):
            words = list(dropwhile(lambda w: w in _KEYWORDS or re.match(r"\w+=", w), words))
            if words and words[0] not in ("for", *functions):
                yield words


def _split(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    words = []
    for word in lexer:
        if re.fullmatch(r"[<>]+&?", word):
            next(lexer)
        elif re.fullmatch(r"[();|&]+", word):
            yield words
            words = []
        else:
            words.append(word)
    yield words


def programs(block):
    return {words[0] for words in commands(script_of(block))}


def runs(block):
    """Every example does, unless it says why not or calls a program that is not harmless."""
    if block.not_run:
        return False
    if block.language in ("sh", "console"):
        return programs(block) <= HARMLESS
    return block.language == "python" or (block.language == "yaml" and bool(block.filename))


def first_missing(shown, output):
    """The first shown line that the output lacks, in order. Any amount stands for any other."""
    lines = (_plain(line) for line in output.splitlines())
    for wanted in shown:
        parts = [re.escape(part.strip()) for part in _plain(wanted).split("...")]
        if any(parts) and not any(re.fullmatch(".*".join(parts), line) for line in lines):
            return wanted
    return None


def _plain(line):
    line = re.sub(r"\d+([.,]\d+)*", "0", " ".join(line.split()))
    line = re.sub(r"0 [kMG]?B\b", "0 B", re.sub(r"(0[hm] )*0[hms]\b", "0s", line))
    return line.replace(" after 0s", "")  # Only a job that took a second says how long.
