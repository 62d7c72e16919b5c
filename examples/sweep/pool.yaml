# Warm workers on this machine, for sweep.yaml.
pool:
  workers: 2

resources:
  infra: local

setup: echo "A worker runs this once, with $(python --version)"
