"""For each alert rule: series, one value a minute, on which it fires and on which it does not."""

MINUTES = 90
STEADY, RISING = f"+0x{MINUTES}", f"x{MINUTES}"
LOOP = 'skybus_event_loop_lag_seconds_bucket{instance="a",le="%s"}'
CALLS = 'skybus_http_request_seconds_count{operation="launch",status="%s"}'
ENDED = 'skybus_jobs_ended_total{kind="managed",status="%s"}'
CHAT = 'workspace="w",service="chat"'
SPEND = 'skybus_spend_dollars_per_hour{cloud="aws",workspace="w",pricing="spot",instance="%s"}'


def gauge(firing, quiet):
    return f"{firing}{STEADY}", f"{quiet}{STEADY}"


def counter(firing, quiet):
    return f"0+{firing}{RISING}", f"0+{quiet}{RISING}"


CASES = {
    "ProcessDown": {'up{job="skybus",instance="a"}': (f"0{STEADY}", "1x88 0 0")},
    "WorkStuck": {
        'skybus_service_healthy{service="gateway",instance="a"}': gauge(0, 1),
        'skybus_service_healthy{service="gateway",instance="b"}': gauge(1, 1),
    },
    "ConsumerBehind": {'skybus_consumer_lag_messages{service="s",stream="S"}': gauge(1001, 1000)},
    "OutboxStuck": {'skybus_outbox_age_seconds{service="s"}': gauge(61, 5)},
    "DeadLetters": {'skybus_dead_letters{service="s"}': gauge(1, 0)},
    "EventLoopSlow": {
        LOOP % 0.1: counter(50, 99),
        LOOP % 1: counter(100, 100),
        LOOP % "+Inf": counter(100, 100),
    },
    "ApiErrors": {CALLS % 503: counter(10, 1), CALLS % 200: counter(90, 99)},
    "AlertsUndelivered": {"skybus_alerts_pending": (f"1{STEADY}", "0x70 3x19")},
    "ClustersUnreachable": {
        'skybus_clusters{cloud="aws",status="UNREACHABLE"}': (f"1{STEADY}", "0x85 1x4"),
        'skybus_clusters{cloud="aws",status="UP"}': gauge(5, 5),
    },
    "LeakedMachines": {'skybus_strays{cloud="aws"}': (f"1{STEADY}", "0x78 1x11")},
    "FailoversFrequent": {'skybus_failovers_total{cloud="aws",cause="quota"}': counter(2, 1)},
    "PreemptionsFrequent": {'skybus_preemptions_total{cloud="aws"}': counter(1, 0.2)},
    "GpusIdle": {'skybus_fleet_gpus_idle{cloud="aws",workspace="w"}': gauge(1, 0)},
    "GpuHot": {'skybus_fleet_gpu_temperature_celsius{cloud="aws",gpu="H100"}': gauge(90, 80)},
    "JobsWaiting": {'skybus_job_longest_wait_seconds{kind="pool"}': gauge(22_000, 21_000)},
    "JobsFailing": {ENDED % "FAILED_SETUP": counter(1, 1), ENDED % "SUCCEEDED": counter(0, 2)},
    "LoadBalancerDown": {
        'up{job="skybus-load-balancer",instance="a"}': gauge(0, 0),
        'skybus_serve_services{status="READY"}': gauge(1, 0),
    },
    "ServiceShortOfReplicas": {
        f'skybus_serve_replicas{{{CHAT},status="READY"}}': gauge(1, 2),
        f"skybus_serve_target_replicas{{{CHAT}}}": gauge(2, 2),
    },
    "ServiceErrors": {
        f'skybus_serve_requests_total{{{CHAT},code="502"}}': counter(10, 1),
        f'skybus_serve_requests_total{{{CHAT},code="404"}}': counter(90, 99),
    },
    "BudgetNearlySpent": {
        'skybus_budget_used_ratio{budget="b",limit="dollars"}': gauge(0.95, 0.5),
        'skybus_budget_used_ratio{budget="b",limit="gpus"}': gauge(1, 1),
    },
    # A second replica of billing reports the same spend, and does not double it.
    "SpendJumped": {SPEND % "a": ("20x59 100x30", "20x59 80x30"), SPEND % "b": ("_x60 80x30",) * 2},
}
