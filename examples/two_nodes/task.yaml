# Two nodes estimate pi together. Rank 1 sends its counts to rank 0 over a socket.
# docs/multi-node.md runs it.
name: two-nodes
num_nodes: 2

resources:
  infra: local

workdir: examples/two_nodes

envs:
  ROUNDS: 5
  PORT: 29517

setup: |
  echo "Setting up node $SKYPILOT_SETUP_NODE_RANK with $(python --version)"

run: |
  python pi.py
