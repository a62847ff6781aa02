"""Timing and printing for the benchmarks."""

import platform
import time

from threadpoolctl import ThreadpoolController

from memtui.commands.check import answer as selfcheck


def best_times(*contenders, seconds=1.5, rounds=5, pause=0.1):
    """Each contender's best time, warm. They take turns, so that drift is shared between them."""
    best = [float("inf")] * len(contenders)
    for _ in range(rounds):
        for index, contender in enumerate(contenders):
            time.sleep(pause)  # for the last contender's threads to stop spinning
            deadline = time.perf_counter() + seconds / rounds / len(contenders)
            while True:
                start = time.perf_counter()
                contender()
                end = time.perf_counter()
                best[index] = min(best[index], end - start)
                if end > deadline:
                    break
    return best


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def table(*headings):
    print()
    row(*headings)
    row(*["---"] * len(headings))


def target(work, measured, wanted, met):
    row(work, measured, wanted, "met" if met else "**missed**")


def targets():
    table("work", "measured", "target", "")


def ms(seconds):
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


def describe_machine():
    machine = selfcheck.machine()
    print(
        f"{machine['cpu']}, {machine['threads']} threads, {machine['vector_bits']}-bit vectors,"
        f" {platform.system()}"
    )
    print(", ".join(f"{name} {version}" for name, version in machine["versions"].items()))
    for blas in ThreadpoolController().select(user_api="blas").info():
        print(f"{blas['internal_api']} {blas['version']}, {blas.get('architecture')} kernels")
