"""Keys, jump hosts and SSH's config."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from skybus_provisioner.providers.contract import Bench
from skybus_provisioner.providers.ssh import SshProvider
from tests.infra.beds import run
from tests.infra.scenarios import builder
from tests.infra.ssh.pool import MACHINE
from tests.waiting import until


class TestSigningIn:
    @pytest.fixture
    def ask(self, bed, tmp_path):
        """What `check` says of host3, with these lines in front of the testbed's config."""

        def ask(lines, base=None, environ=(), **pool):
            (tmp_path / "config").write_text(f"{lines}\n{base or Path(bed.ssh_config).read_text()}")
            settings = bed.settings(["host3"], ssh_config=str(tmp_path / "config"), **pool)

            async def check(provider):
                await provider.survey([None], is_named=True, afresh=True)
                return (await provider.check()).parts[0]

            return Bench(builder(SshProvider, tmp_path, settings, environ), MACHINE).call(check)

        return ask

    def test_jump_hosts_are_gone_through(self, ask, bed):
        second = bed.variables["TESTBED_SSH_HOSTS"].split()[1]
        assert ask("Host host3\n ProxyJump host1,tester@host2:22").works
        log = (bed.folder / "log/host3.log").read_text()
        assert f"from {second} " in [line for line in log.splitlines() if "Accepted" in line][-1]
        assert "jump host host1: no connection" in ask("Host host3\n ProxyJump host1:9").detail
        assert "in a circle" in ask("Host *\n ProxyJump host1").detail

    def test_a_proxy_command_runs_in_a_shell(self, ask, bed):
        command = f"echo noise >&2; ssh -F {bed.ssh_config} -W %h:%p host1"
        assert ask(f"Host host3\n ProxyCommand {command}").works

    def test_a_key_with_a_passphrase_works_from_an_agent(self, ask, bed, tmp_path):
        key, socket = tmp_path / "locked", bed.folder / "agent.sock"
        shutil.copy(bed.folder / "key", key)
        shutil.copy(bed.folder / "key.pub", f"{key}.pub")
        run("ssh-keygen", "-p", "-N", "a passphrase", "-f", key)
        base = Path(bed.ssh_config).read_text().replace(str(bed.folder / "key"), str(key))
        part = ask("", base)
        assert (part.detail, "ssh-add" in part.hint) == (
            "it accepts none of the keys for user tester",
            True,
        )
        with subprocess.Popen(
            ["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL
        ) as agent:
            try:
                until(socket.exists)
                environ = {"SSH_AUTH_SOCK": str(socket)}
                for number in range(7):  # More than sshd lets anyone try.
                    run(
                        "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / f"k{number}"
                    )
                    run("ssh-add", tmp_path / f"k{number}", env=os.environ | environ)
                run("ssh-add", bed.folder / "key", env=os.environ | environ)
                assert ask("", base, environ).works
                assert ask("IdentitiesOnly no", base, environ).works
            finally:
                agent.terminate()

    def test_an_unknown_host_key_is_refused_unless_accepted(self, ask):
        nothing = "UserKnownHostsFile /dev/null"
        part = ask(nothing)
        assert "is not known" in part.detail
        assert "accept_new_host_keys" in part.hint
        assert ask(nothing, accept_new_host_keys=True).works
        assert ask(nothing).works

    def test_a_changed_host_key_is_always_refused(self, ask, bed, tmp_path):
        (tmp_path / "known").write_text(f"broken\n* {(bed.folder / 'key.pub').read_text()}")
        part = ask(f"UserKnownHostsFile {tmp_path}/known\nStrictHostKeyChecking no")
        assert "its host key has changed" in part.detail
        assert f"{tmp_path}/known" in part.hint

    def test_a_config_as_people_write_it_is_read(self, ask, tmp_path):
        (tmp_path / "more").write_text("Host host3 # the new one\r\n\tConnectTimeout=1m\r\n")
        lines = (
            f"\ufeffHost another\n Port 9\n User bob # bob's box\nHost *\n Include {tmp_path}/more"
        )
        assert ask(f"{lines}\n ServerAliveInterval 1m\n PubkeyAuthentication unbound").works
        assert f"{tmp_path}/config line 2: Invalid Port" in ask("\nPort twenty").detail

    def test_a_talkative_login_shell_does_no_harm(self, ask, bed):
        bed.ssh("host3", "echo 'printf Welcome; echo tip >&2' > .bashrc")
        try:
            assert ask("RequestTTY force\nRemoteCommand tmux\nIdentityFile ~/absent").works
        finally:
            bed.on("host3", "rm /home/tester/.bashrc")
