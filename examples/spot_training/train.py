"""Trains a small neural network to tell three noisy spirals apart, and survives preemption.

All that it takes: keep the whole state in one file in $SKYBUS_CHECKPOINT_DIR, replace that file
in one step, and read it at the start. The weights come out the same however often it is stopped.
"""

# ruff: noqa: B905, RUF007 (A node's Python may be 3.9, with no strict zip.)

import hashlib
import json
import math
import os
import random
import signal
import sys
import threading
import time
from operator import mul
from pathlib import Path
from typing import TypedDict

STEPS = int(os.environ.get("STEPS", "8000"))
SIZES = [2, 24, 24, 3]
BATCH = 32
PEAK_RATE = 0.002
REPORT_STEPS = max(STEPS // 40, 20)
SAVE_SECONDS = 2
CHECKPOINT = Path(os.environ.get("SKYBUS_CHECKPOINT_DIR", "."), "state.json")

Row = list[float]  # One unit: a weight for each input, and then a bias.
Layers = list[list[Row]]
Data = list[tuple[Row, int]]


class State(TypedDict):
    step: int
    layers: Layers
    mean: Layers  # Adam's running averages of the gradients, and of their squares.
    square: Layers


def spirals(points: int, seed: int) -> Data:
    rng, data = random.Random(seed), []
    for number in range(points):
        label, radius = number % 3, rng.uniform(0.1, 1)
        angle = 2 * math.pi * (label / 3 + 1.75 * radius) + rng.gauss(0, 0.3)
        data.append(([2 * radius * math.cos(angle), 2 * radius * math.sin(angle)], label))
    return data


def fresh_state() -> State:
    rng = random.Random(0)
    layers = [
        [[rng.gauss(0, inputs**-0.5) for _ in range(inputs + 1)] for _ in range(units)]
        for inputs, units in zip(SIZES, SIZES[1:])
    ]
    return {"step": 0, "layers": layers, "mean": zeros(layers), "square": zeros(layers)}


def zeros(layers: Layers) -> Layers:
    return [[[0.0] * len(row) for row in layer] for layer in layers]


def forward(layers: Layers, point: Row) -> tuple[list[Row], Row]:
    """What each layer was given, and the probability of each spiral."""
    given = [[*point, 1.0]]
    for layer in layers[:-1]:
        given.append([*(math.tanh(sum(map(mul, row, given[-1]))) for row in layer), 1.0])
    scores = [sum(map(mul, row, given[-1])) for row in layers[-1]]
    odds = [math.exp(score - max(scores)) for score in scores]
    return given, [each / sum(odds) for each in odds]


def gradients(layers: Layers, batch: Data) -> Layers:
    total = zeros(layers)
    for point, label in batch:
        given, chances = forward(layers, point)
        errors = [(chance - (unit == label)) / len(batch) for unit, chance in enumerate(chances)]
        for layer, sums, inputs in reversed(list(zip(layers, total, given))):
            for row, error in zip(sums, errors):
                row[:] = [so_far + error * value for so_far, value in zip(row, inputs)]
            columns = zip(zip(*layer), inputs[:-1])
            errors = [sum(map(mul, column, errors)) * (1 - value**2) for column, value in columns]
    return total


def adam_step(state: State, data: Data) -> None:
    step = state["step"] = state["step"] + 1
    batch = random.Random(step).sample(data, BATCH)  # Seeded by the step, so a resume repeats it.
    rate = PEAK_RATE * min(1, 2 * (1 - step / STEPS))
    rate *= math.sqrt(1 - 0.999**step) / (1 - 0.9**step)
    parts = state["layers"], state["mean"], state["square"], gradients(state["layers"], batch)
    for layer in zip(*parts):
        for weights, mean, square, slopes in zip(*layer):
            for i, slope in enumerate(slopes):
                mean[i] = 0.9 * mean[i] + 0.1 * slope
                square[i] = 0.999 * square[i] + 0.001 * slope**2
                weights[i] -= rate * mean[i] / (math.sqrt(square[i]) + 1e-8)


def report(state: State, held_out: Data) -> None:
    loss = right = 0
    for point, label in held_out:
        chances = forward(state["layers"], point)[1]
        loss -= math.log(chances[label])
        right += chances[label] == max(chances)
    progress = f"step {state['step']:5}/{STEPS}"
    print(f"{progress}  loss {loss / len(held_out):.4f}  accuracy {right / len(held_out):.1%}")


def save(state: State) -> None:
    draft = CHECKPOINT.with_suffix(".tmp")
    draft.write_text(json.dumps(state))
    draft.replace(CHECKPOINT)


def main() -> None:
    warned = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: warned.set())
    data, held_out = spirals(3000, seed=1), spirals(600, seed=2)
    if CHECKPOINT.exists():
        state = json.loads(CHECKPOINT.read_text())
        print(f"Resuming from step {state['step']}")
    else:
        state = fresh_state()
        print("Starting from scratch")
    report(state, held_out)
    saved_at = time.monotonic()
    while state["step"] < STEPS:
        adam_step(state, data)
        if state["step"] % REPORT_STEPS == 0:
            report(state, held_out)
        if warned.is_set():
            save(state)
            print(f"Warned of preemption: saved step {state['step']}")
            sys.exit(1)  # 0 would say that the training is finished.
        if time.monotonic() - saved_at > SAVE_SECONDS:
            save(state)
            saved_at = time.monotonic()
    model = json.dumps(state["layers"])
    Path("model.json").write_text(model)
    print(f"Wrote model.json, SHA-256 {hashlib.sha256(model.encode()).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
