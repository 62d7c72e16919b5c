"""Managed jobs and pools over plain HTTP."""

from tests.waiting import until

SPOT = "resources: {infra: sim, use_spot: true, cpus: 2}\n"


class Managing:
    def __init__(self, deployment):
        self._bus = deployment

    def call(self, method, path, body=None, **query):
        response = self._bus.http.request(method, f"/v1{path}", json=body, params=query)
        assert response.status_code == 200, response.text
        is_json = response.headers["content-type"] == "application/json"
        return response.json() if is_json else response.text

    def refusal(self, path, **body):
        response = self._bus.http.post(f"/v1{path}", json=body, params={"wait": 60})
        assert 400 <= response.status_code < 500, response.text
        return response.json()["detail"]

    def launch(self, text, **options):
        return self.call("POST", "/jobs", {"task": text, **options}, wait=60)["managed_jobs"][0][
            "id"
        ]

    def job(self, job_id):
        return self.call("GET", f"/jobs/{job_id}")

    def finish(self, job_id):
        """Waits until it has ended and its clusters are gone."""

        def ended():
            job = self.call("GET", f"/jobs/{job_id}", wait=5)
            return job if job["ended_at"] and not job["cleaning_up"] else None

        return until(ended)

    def tasks(self, job_id):
        return self.call("GET", f"/jobs/{job_id}/tasks", limit=1000)["items"]

    def statuses(self, job_id):
        return [task["status"] for task in self.tasks(job_id)]

    def attempts(self, job_id, task=0):
        return self.call("GET", f"/jobs/{job_id}/tasks/{task}")["attempts"]

    def log(self, job_id, task=0, **query):
        return self.call("GET", f"/jobs/{job_id}/tasks/{task}/logs", **query)

    def await_output(self, job_id, text, task=0, times=1):
        until(lambda: self.log(job_id, task).count(text) >= times)

    def journal(self, job_id):
        return self.call("GET", f"/jobs/{job_id}/journal", follow=True)

    def cancel(self, *ids, **options):
        return self.call("POST", "/jobs/cancel", {"ids": ids, **options}, wait=60)

    def preempt(self, notice=0, names=None):
        self._bus.simulate(lambda sim: sim.preempt(names, notice))

    def apply(self, name, text, **options):
        return self.call("POST", "/pools", {"task": text, "pool": name, **options}, wait=60)["pool"]

    def pool(self, name):
        return self.call("GET", f"/pools/{name}")

    def workers(self, name):
        return {worker["number"]: worker["status"] for worker in self.pool(name)["workers"]}

    def clear(self):
        for pool in self.call("GET", "/pools")["items"]:
            self.call("DELETE", f"/pools/{pool['name']}", wait=60)
        self.cancel(all=True)
        until(lambda: not self.call("GET", "/jobs", skip_finished=True)["items"])
        until(lambda: not self._bus.client.status())
