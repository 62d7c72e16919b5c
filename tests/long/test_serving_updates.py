"""What a service keeps through an update."""

import httpx

from tests.waiting import until

REQUESTS, WINDOW = 30, 1000


def test_an_update_keeps_the_traffic_that_the_autoscaler_goes_by(serve):
    def counted():
        return round(serve.get("web")["traffic"]["requests_per_second"] * WINDOW)

    def send():
        for _ in range(REQUESTS):
            httpx.get(url, trust_env=False, timeout=60).raise_for_status()

    policy = {"min_replicas": 1, "max_replicas": 2, "target_qps_per_replica": 100}
    keys = {"service": {"replica_policy": policy | {"window_seconds": WINDOW}}}
    url = serve.up("web", **keys)
    send()
    serve.update("web", word="two", **keys)
    serve.await_replicas("web", {2: "READY"})
    send()
    until(lambda: counted() == 2 * REQUESTS)
