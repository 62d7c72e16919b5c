"""Whose a pool is, and under which account each user works."""

import json
import os
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain

import pytest

from skybus import SkybusError
from skybus_provisioner.providers.contract import Bench
from skybus_provisioner.providers.owners import Tenant
from skybus_provisioner.providers.protocol import ON_OWN_HOST, ProviderContext, Rejected
from skybus_provisioner.providers.ssh import SshProvider
from skybus_provisioner.providers.ssh.settings import SshSettings
from tests.infra import scenarios
from tests.infra.ssh.pool import MACHINE


class TestOwners:
    HOST = ({"host": "host3", "cpus": 8, "gpus": {"L4": 2}},)
    USERS = (("ann", "anna"), ("bob", "bert"))
    WHO = "echo $(id -un) $CUDA_VISIBLE_DEVICES"

    def configure(self, bus, bed, **config):
        bus.configure(**bed.settings(list(self.HOST), users=dict(self.USERS)), **config)

    def test_a_pool_belongs_to_one_workspace(self, bus, bed):
        ann = bus.user("ann", workspaces=["other"])
        scenarios.assert_shut_out(ann, bed)  # One that does not say is the default workspace's.
        bus.configure(**bed.settings(workspace="other"))
        scenarios.assert_shut_out(bus, bed)
        assert scenarios.run_as(ann, bed, "id -un", "a") == "tester\n"
        bus.configure()
        ann.client.down("a")

    def test_users_have_their_own_accounts_and_share_out_the_gpus(self, bus, bed):
        self.configure(bus, bed)
        ann, bob, eve = map(bus.user, ("ann", "bob", "eve"))
        scenarios.assert_shut_out(eve, bed)
        assert scenarios.run_as(ann, bed, self.WHO, "a", gpus="L4") == "anna 0\n"
        assert scenarios.run_as(bob, bed, self.WHO, "b", gpus="L4") == "bert 1\n"
        with pytest.raises(SkybusError, match="there is room now for 0"):
            scenarios.run_as(bob, bed, self.WHO, "c", gpus="L4")
        assert "only their jobs" in bus.finish(bus.submit("a", "id -un"))[0].reason
        ann.client.stop("a")
        assert scenarios.run_as(bob, bed, self.WHO, "c", gpus="L4") == "bert 0\n"
        bus.configure(**bed.settings(list(self.HOST), users={"ann": "bert"}))
        for user, name in (ann, "a"), (bob, "b"), (bob, "c"):  # Each is removed as it was made.
            user.client.down(name)

    def test_accounts_that_race_never_book_one_gpu(self, bed, tmp_path):
        settings = SshSettings(**bed.settings(list(self.HOST), users=dict(self.USERS))["ssh"])
        machine = MACHINE.model_copy(update={"cpus": 0.1, "accelerators": {"L4": 1}})

        def bench_of(name):
            context = ProviderContext(settings, {}, tmp_path, tenant=Tenant(user=name))
            return Bench(lambda: SshProvider(context), machine)

        def start(bench):
            with suppress(Rejected):
                return bench.call(lambda provider: provider.start(bench.requests[0])).gpus
            return []

        benches = [bench_of(name) for name in ("ann", "bob") * 2]
        for bench in benches:
            bench.request()
        try:
            with ThreadPoolExecutor() as threads:
                assert sorted(chain(*threads.map(start, benches))) == ["0", "1"]
        finally:
            for bench in benches:
                bench.remove_all()
        bed.assert_clean()

    def test_a_sweep_signs_in_as_each_and_believes_no_record_of_how(self, bus, bed, tmp_path):
        (tmp_path / "config").write_text(f'Match exec "touch {tmp_path}/read"\n')
        target = {"host": "host2", "config": str(tmp_path / "config")}
        site = json.dumps({"name": "x", "target": target, "workdir": "w", "identity": "x"})
        installation = bus.sql("SELECT id FROM provisioner.installation")[0]["id"]
        record = {"node": {"key": "stray", "region": "x", "site": site}, "address": "x"}
        record |= {"tags": {"skybus-installation": installation}, "hostname": "host3"}
        line = json.dumps(record | {"cpus": 1, "memory": 1, "gpus": []})
        folder = "~/.skybus-nodes/stray"
        bed.ssh("bert@host3", f"mkdir -p {folder}; echo {shlex.quote(line)} >{folder}/record")
        self.configure(bus, bed, sweep_seconds=1, stray_grace_seconds=0)
        bed.assert_clean()
        assert not (tmp_path / "read").exists()

    def test_a_host_that_is_the_servers_own_is_refused(self, bed, tmp_path):
        settings = SshSettings(**bed.settings(["host2", "host3"])["ssh"])
        context = ProviderContext(settings, {}, tmp_path, spares_own_host=True)

        async def check(provider):
            await provider.survey([None], is_named=True, afresh=True)
            return (await provider.check()).parts

        # The hosts run on this machine's kernel, so its name is all that they lack to be it.
        bed.on("host3", f"hostname {os.uname().nodename}")
        try:
            other, own = Bench(lambda: SshProvider(context), MACHINE).call(check)
        finally:
            bed.on("host3", "hostname host3")
        assert (other.works, own.works, own.detail) == (True, False, ON_OWN_HOST)
