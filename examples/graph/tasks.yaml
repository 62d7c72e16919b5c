# Four tasks that hand files on. Each finds the artifacts of those that it depends on in
# $SKYBUS_INPUTS_DIR/NAME/. The sizes, GPUs and durations are a large job's, for the plan.
# docs/pipelines.md runs it.
name: fit-a-line
---
name: prepare
inputs: {s3://example/raw: 2000}
outputs: {prepared: 500}
artifacts: points.txt
run: |
  awk 'BEGIN { for (x = 0; x < 1000; x++) print x, 3 * x + 200 * rand() - 100 }' > points.txt
  echo "Prepared $(wc -l < points.txt) points"
---
name: train
depends_on: prepare
outputs: {weights: 20}
resources:
  any_of:
    - {accelerators: "A100:8", estimated_duration: 10h}
    - {accelerators: "H100:8", estimated_duration: 5h}
artifacts: error.txt
run: |
  echo "Fitting a line through the origin"
  awk '{ xx += $1 * $1; xy += $1 * $2; yy += $2 * $2 } END { print sqrt((yy - xy * xy / xx) / NR) }' \
    "$SKYBUS_INPUTS_DIR/prepare/points.txt" > error.txt
---
name: baseline
depends_on: prepare
estimated_duration: 2h
outputs: {scores: 1}
artifacts: error.txt
run: |
  echo "Guessing the mean"
  awk '{ y += $2; yy += $2 * $2 } END { print sqrt((yy - y * y / NR) / NR) }' \
    "$SKYBUS_INPUTS_DIR/prepare/points.txt" > error.txt
---
name: compare
depends_on: [train, baseline]
estimated_duration: 20m
resources: {accelerators: T4}
artifacts: report.txt
run: |
  set -e
  line=$(cat "$SKYBUS_INPUTS_DIR/train/error.txt")
  mean=$(cat "$SKYBUS_INPUTS_DIR/baseline/error.txt")
  echo "The line is off by $line, and the mean by $mean" | tee report.txt
