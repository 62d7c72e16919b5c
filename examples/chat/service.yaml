# A small language model on CPU, behind one endpoint. README.md shows how to talk to it.
name: chat

resources:
  cpus: 2+
  memory: 4+

workdir: examples/chat

envs:
  MODEL: HuggingFaceTB/SmolLM2-135M-Instruct
  OMP_WAIT_POLICY: passive   # Spinning threads would slow down replicas that share a machine.

service:
  readiness_probe:
    path: /health
    endpoint_probe_interval_seconds: 2
  ports: 8000
  replica_policy:
    min_replicas: 1
    max_replicas: 2
    target_concurrency_per_replica: 2
    upscale_delay_seconds: 10
    downscale_delay_seconds: 120

setup: pip install torch==2.13.0 transformers==5.27.1 fastapi==0.168.5 uvicorn==0.58.0

run: python server.py
