"""Each rank throws darts at a quarter circle; rank 0 collects the hits."""

import os
import random
import socket
import time

DARTS = 1_000_000
RANK = int(os.environ["SKYPILOT_NODE_RANK"])
NODES = os.environ["SKYPILOT_NODE_IPS"].split()
HEAD = (NODES[0], int(os.environ["PORT"]))
ROUNDS = range(1, int(os.environ["ROUNDS"]) + 1)


def throw() -> int:
    return sum(random.random() ** 2 + random.random() ** 2 <= 1 for _ in range(DARTS))


def lead() -> None:
    with socket.create_server(HEAD) as server:
        print(f"Listening on {HEAD[0]}:{HEAD[1]}")
        workers = [server.accept()[0].makefile() for _ in NODES[1:]]
    hits = 0
    for number in ROUNDS:
        hits += throw() + sum(int(worker.readline()) for worker in workers)
        darts = number * len(NODES) * DARTS
        print(f"Round {number}: pi is about {4 * hits / darts:.4f} after {darts:,} darts")


def connect() -> socket.socket:
    for _ in range(600):
        try:
            return socket.create_connection(HEAD)
        except ConnectionRefusedError:  # The ranks start together, so the head may be behind.
            time.sleep(0.1)
    raise SystemExit("The head never listened.")


def work() -> None:
    with connect() as head:
        for number in ROUNDS:
            hits = throw()
            head.sendall(b"%d\n" % hits)
            print(f"Round {number}: sent {hits:,} hits to rank 0")


if __name__ == "__main__":
    (work if RANK else lead)()
