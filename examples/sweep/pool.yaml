# Warm workers on this machine, for sweep.yaml.
#
#   skybus jobs pool apply -p warm examples/sweep/pool.yaml
pool:
  workers: 2

resources:
  infra: local

setup: echo "A worker runs this once, with $(python --version)"
