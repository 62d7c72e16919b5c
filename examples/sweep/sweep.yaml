# Gradient descent on Rosenbrock's valley, once for each learning rate and momentum.
# docs/pools.md runs it.
name: descent

matrix:
  RATE: [0.0001, 0.0003, 0.001]
  MOMENTUM: [0, 0.5, 0.8, 0.9]
max_parallel: 4

# Tasks on one worker share its workdir, so each names its file for its own number.
artifacts: result-$SKYBUS_JOB_RANK.txt

run: |
  python - <<'END'
  import os

  rate, momentum = float(os.environ["RATE"]), float(os.environ["MOMENTUM"])
  x, y, dx, dy = -1.0, 1.0, 0.0, 0.0
  for _ in range(5000):
      dx = momentum * dx + rate * (2 * (1 - x) + 400 * x * (y - x * x))
      dy = momentum * dy - rate * 200 * (y - x * x)
      x, y = x + dx, y + dy
  loss = (1 - x) ** 2 + 100 * (y - x * x) ** 2
  result = f"rate {rate:<7} momentum {momentum:<4} loss {loss:.3g}"
  print(result)
  with open(f"result-{os.environ['SKYBUS_JOB_RANK']}.txt", "w") as file:
      print(result, file=file)
  END
