"""The client's calls about clusters."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Unpack

from skybus._calls import POLL_SECONDS, Caller, given
from skybus._filters import Filters, as_query
from skybus._logs import cluster_path
from skybus._requests import Request
from skybus._resources import (
    Autostop,
    Cluster,
    Endpoint,
    WaitFor,
    When,
    parse,
)
from skybus._streams import read_text
from skybus._task import Task

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from skybus._history import ClusterHistory
    from skybus._plans import LaunchPlan
    from skybus._tunnel import Tunnel
    from skybus._use import UtilisationHistory


class ClusterCalls(Caller):
    def launch(
        self,
        task: Task,
        cluster: str | None = None,
        *,
        idle_minutes: float | None = None,
        down: bool = False,
        wait_for: WaitFor | None = None,
        no_setup: bool = False,
        fast: bool = False,
        retry_until_up: bool = False,
        resize: bool = False,
        clone_disk_from: str | None = None,
        free_only: bool = False,
        wait: bool = True,
    ) -> Request:
        """Creates or reuses the cluster, and queues the task on it. It asks about no price."""
        self._calls.hand_over_environment()
        body = self._calls.with_uploads(task, only_workdir=False)
        body |= given(
            cluster=cluster,
            idle_minutes=idle_minutes,
            down=down,
            wait_for=wait_for,
            no_setup=no_setup,
            fast=fast,
            retry_until_up=retry_until_up,
            resize=resize,
            clone_disk_from=clone_disk_from,
            free_only=free_only,
        )
        return self._calls.write("POST", "/clusters", body, wait)

    def plan_launch(
        self,
        task: Task,
        cluster: str | None = None,
        *,
        idle_minutes: float | None = None,
        down: bool = False,
        resize: bool = False,
        clone_disk_from: str | None = None,
    ) -> LaunchPlan:
        """What `launch` would do with these arguments."""
        from skybus._plans import LaunchPlan

        options = {"cluster": cluster, "idle_minutes": idle_minutes, "down": down, "resize": resize}
        options |= {"clone_disk_from": clone_disk_from}
        return parse(LaunchPlan, self._calls.ask_about("/plan/launch", task, options))

    def start(
        self,
        cluster: str,
        *,
        autostop: Autostop | None = None,
        retry_until_up: bool = False,
        wait: bool = True,
    ) -> Request:
        self._calls.hand_over_environment()
        body = {"autostop": autostop and asdict(autostop), "retry_until_up": retry_until_up}
        return self._calls.write("POST", f"{cluster_path(cluster)}/start", body, wait)

    def stop(self, cluster: str, *, wait: bool = True) -> Request:
        return self._calls.write("POST", f"{cluster_path(cluster)}/stop", None, wait)

    def down(self, cluster: str, *, purge: bool = False, wait: bool = True) -> Request:
        """With `purge`, nodes that cannot be terminated are forgotten."""
        return self._calls.write("DELETE", cluster_path(cluster), None, wait, purge=purge or None)

    def autostop(self, cluster: str, rule: Autostop | None, *, wait: bool = True) -> Request:
        """Sets the cluster's rule; None removes it."""
        method, body = ("PUT", asdict(rule)) if rule else ("DELETE", None)
        return self._calls.write(method, f"{cluster_path(cluster)}/autostop", body, wait)

    def status(
        self,
        *,
        all_users: bool = False,
        infra: str | None = None,
        skip_managed: bool = False,
        limit: int | None = None,
        **filters: Unpack[Filters],
    ) -> list[Cluster]:
        query = {"all_users": all_users, "infra": infra, "skip_managed": skip_managed}
        items = self._transport.pages("/clusters", query | as_query(filters), limit)
        return [parse(Cluster, item) for item in items]

    def cluster(self, name: str) -> Cluster:
        return parse(Cluster, self._transport.call("GET", cluster_path(name)))

    def endpoints(self, cluster: str) -> list[Endpoint]:
        """Where each of its `ports` is reached."""
        path = f"{cluster_path(cluster)}/endpoints"
        items = self._transport.call("GET", path, wait=POLL_SECONDS)["items"]
        return [parse(Endpoint, item) for item in items]

    def history(self, cluster: str) -> ClusterHistory:
        """Each place that it tried, and when its nodes ran at what price. Also once it is gone."""
        from skybus._history import ClusterHistory

        return parse(
            ClusterHistory, self._transport.call("GET", f"{cluster_path(cluster)}/history")
        )

    def utilisation_history(self, cluster: str, *, since: When | None = None) -> UtilisationHistory:
        """The use of its CPUs, memory and GPUs over time. Also once it is gone."""
        from skybus._use import UtilisationHistory

        path = f"{cluster_path(cluster)}/utilisation/history"
        query = {"since": since}
        return parse(UtilisationHistory, self._transport.call("GET", path, query))

    def provision_log(
        self, cluster: str, *, node: int | None = None, follow: bool = True
    ) -> Iterator[bytes]:
        """How the cluster was brought up. Node 0 is the head; None is all of them."""
        query = {"node": node, "follow": follow}
        return read_text(self._transport, f"{cluster_path(cluster)}/provision-log", query)

    def hook_log(
        self, cluster: str, *, follow: bool = True, tail: int | None = None
    ) -> Iterator[bytes]:
        """What its lifecycle hooks wrote."""
        query = {"follow": follow, "tail": tail}
        return read_text(self._transport, f"{cluster_path(cluster)}/hook-log", query)

    def tunnel(
        self, cluster: str, *, port: int | None = None, command: str | None = None, node: int = 0
    ) -> AbstractContextManager[Tunnel]:
        """A stream to a TCP port of a node, or to the input and output of a shell command."""
        from skybus._tunnel import open_tunnel

        query = {"node": node, "port": port, "command": command}
        return open_tunnel(self._transport, f"{cluster_path(cluster)}/tunnel", query)

    def ssh_tunnel(self, cluster: str, *, node: int = 0) -> AbstractContextManager[Tunnel]:
        """A stream for an SSH client to speak to a node on. It takes any user, with no key."""
        from skybus._tunnel import open_tunnel

        return open_tunnel(self._transport, f"{cluster_path(cluster)}/ssh", {"node": node})

    def ssh_host_key(self) -> str:
        """The key that every `ssh_tunnel` of this server shows, as in a known_hosts file."""
        return str(self._transport.call("GET", "/ssh/host-key")["public_key"])
