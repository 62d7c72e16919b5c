"""What each process may do on NATS. Pure, and light: the standalone supervisor imports it.

After a change here, run `make accounts`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

ADMIN = "admin"
SUBSCRIBER = "subscriber"
BALANCER = "load-balancer"
# The streams' names are here so that this module needs no NATS client.
COMMANDS = "SKYBUS_COMMANDS"
EVENTS = "SKYBUS_EVENTS"
PUBLIC_EVENTS = "SKYBUS_PUBLIC_EVENTS"  # A mirror, which the gateway makes for outsiders.
LOGS = "SKYBUS_LOGS"
DEAD_LETTERS = "SKYBUS_DEAD_LETTERS"
TRACES = "SKYBUS_TRACES"


@dataclass(frozen=True)
class Rights:
    """Besides those that every service has. Each text is a list of words."""

    commands: dict[str, str] = field(default_factory=dict)  # That it sends, by their owner.
    queries: dict[str, str] = field(default_factory=dict)  # That it asks, by their owner.
    events: str = ""  # The nouns that it publishes.
    signals: str = ""  # The topics that it signals.
    consumes: str = ""  # The subjects that its consumers take from the streams.
    publishes: str = ""  # Any other subjects.
    subscribes: str = ""
    answers: str = ""  # Those whom it answers on subjects other than its queries'.


_THROUGH_TUNNELS = "skybus.tun.open.* skybus.tun.node.*"
_FOR_SUBSCRIBERS = f"""
    _R_.> $JS.API.STREAM.CREATE.{PUBLIC_EVENTS} $JS.API.STREAM.INFO.{PUBLIC_EVENTS}
    $JS.API.CONSUMER.CREATE.{PUBLIC_EVENTS}.> $JS.API.CONSUMER.DURABLE.CREATE.{PUBLIC_EVENTS}.*
    $JS.API.CONSUMER.NAMES.{PUBLIC_EVENTS} $JS.API.CONSUMER.DELETE.{PUBLIC_EVENTS}.*
"""
_FOR_DIAGNOSTICS = f"""
    skybus.qry.*.each.* skybus.qry.*.settle_dead_letter
    $JS.API.STREAM.LIST $JS.API.CONSUMER.LIST.* $JS.API.CONSUMER.INFO.{COMMANDS}.*
    $JS.API.STREAM.INFO.{DEAD_LETTERS} $JS.API.STREAM.MSG.GET.{DEAD_LETTERS}
    $JS.API.STREAM.MSG.DELETE.{DEAD_LETTERS} $JS.API.STREAM.MSG.GET.{TRACES}
"""
_ON_EVENT_CONSUMERS = [
    f"$JS.API.CONSUMER.{verb}.{EVENTS}" for verb in ("CREATE", "DELETE", "MSG.NEXT")
]
_FOR_FOLLOWERS = " ".join(f"{call}.*" for call in _ON_EVENT_CONSUMERS)

RIGHTS = {
    "gateway": Rights(
        commands={
            "provisioner": """
                launch_cluster start_cluster stop_cluster terminate_cluster set_autostop
                withdraw_launch expect_job apply_volume delete_volume
            """,
            "job-controller": """
                submit_job cancel_jobs withdraw_job launch_managed_job cancel_managed_jobs
                retry_managed_job apply_pool remove_pool
            """,
            "serve-controller": """
                create_service update_service roll_back_service scale_service remove_service
            """,
        },
        queries={
            "optimizer": """
                list_price_lists remove_prices import_prices refresh_prices list_gpus make_plan
            """,
            "provisioner": """
                set_budget delete_budget list_budgets check_providers list_hook_runs get_cluster
                list_endpoints list_clusters read_provision_log get_history list_strays
                list_sim_instances preempt_sim list_saves get_utilisation list_utilisation
                settle_strays get_capacity count_agents list_manifests
                get_utilisation_history list_launches
                list_buckets delete_bucket locate_buckets plan_volume list_volumes
            """,
            "job-controller": """
                get_job list_jobs get_managed_job list_managed_jobs list_tasks get_task
                read_journal list_cluster_gpus get_pool list_pools get_setup_log list_manifests
                list_volume_needs list_bucket_jobs summarise_managed_jobs
                get_job_graph get_timeline
            """,
            "serve-controller": """
                get_service list_services get_replica_log read_service_journal list_manifests
                list_volume_needs get_service_history
            """,
            "log-aggregator": "read_logs find_tail search_logs",
            "billing": "get_cost_report list_charges",
            "alerts": "list_alerts list_destinations send_test_alert retry_alerts discard_alerts",
        },
        signals="request",
        consumes="skybus.cmd.gateway.* skybus.evt.job.*",
        publishes=f"""
            {_THROUGH_TUNNELS} {_FOR_SUBSCRIBERS} {_FOR_DIAGNOSTICS} {_FOR_FOLLOWERS}
            skybus.key.*
        """,
        subscribes="skybus.sig.*.* skybus.tun.gateway.* skybus.subscribers.> skybus.key.*",
    ),
    "optimizer": Rights(
        commands={"provisioner": "use_plan"},
        queries={"provisioner": "check_providers"},
        consumes="skybus.cmd.optimizer.* skybus.evt.capacity.*",
    ),
    "provisioner": Rights(
        commands={
            "gateway": "revoke_job_tokens forget_uploads",
            "optimizer": "place_cluster",
            "job-controller": "record_progress",
            "log-aggregator": "close_log",
        },
        queries={
            "gateway": "reveal_secrets issue_job_token open_api_line",
            "optimizer": "reprice price_volume",
            "job-controller": "get_job get_managed_job get_pool",
            "serve-controller": "get_service",
        },
        events="bucket budget capacity cluster gpu stray usage volume",
        signals="cluster",
        consumes="skybus.cmd.provisioner.* skybus.evt.job.*",
        publishes="skybus.log.chunk skybus.tun.gateway.* skybus.use.*",
        subscribes="skybus.tun.open.* skybus.tun.node.* skybus.use.*",
        answers=f"provisioner serve-controller {BALANCER}",
    ),
    "job-controller": Rights(
        commands={
            "gateway": "forget_secrets",
            "provisioner": "assign_attempt keep_cluster drop_checkpoints",
        },
        queries={"provisioner": "get_cluster list_standings"},
        events="job managed_job pool task",
        signals="job managed",
        consumes="skybus.cmd.job-controller.* skybus.evt.cluster.*",
    ),
    "serve-controller": Rights(
        commands={
            "gateway": "forget_secrets",
            "provisioner": "keep_cluster",
            "job-controller": "submit_job",
        },
        queries={
            "gateway": "reveal_secrets",
            "provisioner": "get_cluster",
            "job-controller": "get_job",
        },
        events="service",
        signals="service",
        consumes="skybus.cmd.serve-controller.* skybus.evt.cluster.* skybus.evt.job.*",
        publishes=f"skybus.lb.route {_THROUGH_TUNNELS}",
        subscribes="skybus.lb.report.* skybus.tun.gateway.*",
    ),
    BALANCER: Rights(
        queries={"gateway": "reveal_secrets", "serve-controller": "list_routes"},
        publishes=f"skybus.lb.report.* {_THROUGH_TUNNELS}",
        subscribes="skybus.lb.route skybus.tun.gateway.*",
    ),
    "log-aggregator": Rights(
        signals="log",
        consumes="skybus.cmd.log-aggregator.* skybus.log.chunk",
    ),
    "billing": Rights(
        queries={"provisioner": "list_usage list_stints"},
        consumes="skybus.evt.usage.*",
    ),
    "alerts": Rights(consumes="skybus.evt.*.*"),
}
_STREAMS = {"cmd": COMMANDS, "evt": EVENTS, "log": LOGS, "dlq": DEAD_LETTERS, "trc": TRACES}


def stream_of(subject: str) -> str:
    return _STREAMS[subject.split(".")[1]]


def inbox_of(user: str) -> str:
    return f"_in.{user}"


def consumers_of(user: str) -> dict[str, list[str]]:
    """Maps each stream that it reads to its consumer's subjects."""
    consumers: dict[str, list[str]] = {}
    for subject in sorted(RIGHTS[user].consumes.split()):
        consumers.setdefault(stream_of(subject), []).append(subject)
    return consumers


def may_publish(user: str) -> list[str]:
    rights = RIGHTS[user]
    askers = [ADMIN, "gateway", *(name for name in RIGHTS if user in RIGHTS[name].queries)]
    subjects = [
        *_addressed("cmd", rights.commands),
        *_addressed("qry", rights.queries),
        *(f"skybus.evt.{noun}.*" for noun in rights.events.split()),
        *(f"skybus.sig.{topic}.*" for topic in rights.signals.split()),
        *(f"{inbox_of(asker)}.>" for asker in (*askers, *rights.answers.split())),
        *rights.publishes.split(),
        "skybus.trc.*",
    ]
    for stream, taken in consumers_of(user).items():
        subjects += [
            f"$JS.API.STREAM.INFO.{stream}",
            f"$JS.API.CONSUMER.INFO.{stream}.{user}",
            f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{user}",
            f"$JS.ACK.{stream}.{user}.>",
            f"$JS.ACK.*.*.{stream}.{user}.>",  # The longer form, with a domain and an account.
            f"skybus.dlq.{user}",
            "skybus.evt.dead_letter.*",
            f"skybus.sig.lease.{user}.*.*",
        ]
        if f"skybus.cmd.{user}.*" in taken:
            subjects.append("skybus.cmd.gateway.answer_request")
    return sorted(set(subjects))


def may_not_publish(user: str) -> list[str]:
    """Followers of events have consumers of any name, but for the services' own."""
    if _FOR_FOLLOWERS not in RIGHTS[user].publishes:
        return []
    own = f"$JS.API.CONSUMER.MSG.NEXT.{EVENTS}.{user}"
    return sorted({f"{call}.{name}" for call in _ON_EVENT_CONSUMERS for name in RIGHTS} - {own})


def may_subscribe(user: str) -> list[str]:
    own = f"{inbox_of(user)}.>", f"skybus.qry.{user}.>", f"skybus.sig.lease.{user}.*.*"
    return sorted({*own, *RIGHTS[user].subscribes.split()})


def _addressed(kind: str, names: dict[str, str]) -> Iterable[str]:
    return (f"skybus.{kind}.{owner}.{name}" for owner in names for name in names[owner].split())
