# A training run on the simulated cloud's spot machines. README.md shows how to preempt it.
name: spirals

resources:
  infra: sim
  use_spot: true

workdir: examples/spot_training

checkpoint_interval: 5s
artifacts: model.json

run: python train.py
