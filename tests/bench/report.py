"""Compares a run of `./dev bench` with the peers, and draws speed.svg in its folder.

usage: report.py RESULTS_FOLDER
"""

import csv
import re
import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import matplotlib.pyplot as plt

PEERS = Path(__file__).parents[2] / "docs/results/peers.csv"
BATCHES = (1, 4, 16)
# The peers' formats that each of ours is held against.
RIVALS = {
    "int4_g128": ("int4_g128", "int4_g128_zp", "q4_0"),
    "int8_pc": ("int8_pc", "int8_g128", "q8_0"),
    "fp6_e3m2_pc": ("fp6_e3m2_pc",),
    "w4afp8_g128": ("w4afp8_g128",),
}
LLAMA_CPP_TRIPS_IN_P = {1: 6.2, 4: 9.7}


def read_times(path):
    """{(format, M, overlap or peer): {(N, K): µs}}"""
    times = defaultdict(dict)
    with path.open() as file:
        for row in csv.DictReader(file):
            key = row["format"], int(row["m"]), row.get("peer") or row["overlap"] == "1"
            times[key][row["n"], row["k"]] = float(row["us"])
    return times


def mean(by_shape):
    return geometric_mean(by_shape.values())


def best_peer(peers, ours, m):
    best = {}
    for (name, batch, _), by_shape in peers.items():
        if name in RIVALS[ours] and batch == m:
            best |= {shape: min(us, best.get(shape, us)) for shape, us in by_shape.items()}
    return best


def print_formats(kernels):
    print("| Format | M=1 | M=4 | M=16 | Read | Share at M=4 | Overlap at M=1, 4 and 16 |")
    for name in dict.fromkeys(name for name, _, _ in kernels if ":" not in name):
        alone = [mean(kernels[name, m, False]) for m in BATCHES]
        overlap = ", ".join(f"{mean(kernels[name, m, True]):.1f}" for m in BATCHES)
        read = mean(kernels[f"{name}:read_only", 0, False])
        cells = [name, *(f"{us:.1f}" for us in (*alone, read)), f"{read / alone[1]:.0%}", overlap]
        print("|", " | ".join(cells), "|")
    for (name, m, overlap), by_shape in kernels.items():
        if ":" in name and not name.endswith("read_only"):
            print(f"{name}, M={m}{', overlap' * overlap}: {mean(by_shape):.1f}")


def print_batches(kernels):
    for (name, m, overlap), by_shape in kernels.items():
        if m > 0 and not overlap:
            print(f"{name}, M={m}: {mean(by_shape):.1f}")


def print_peers(kernels, peers, tinygemm):
    for name in RIVALS:
        for m in BATCHES:
            ours, best = kernels[name, m, False], best_peer(peers, name, m)
            n, k = closest = min(ours, key=lambda shape: best[shape] / ours[shape])
            print(
                f"{name}, M={m}: {mean(best) / mean(ours):.2f}× the best peer ({mean(best):.1f}),"
                f" and {best[closest] / ours[closest]:.2f}× at worst, on {n}×{k}"
            )
    for key, today in tinygemm.items():
        print(f"tinygemm, M={key[1]}: {mean(today):.1f} today, {mean(peers[key]):.1f} on record")


def draw_bars(axes, title, batches, series):
    width = 0.85 / len(series)
    for i, (label, color, values) in enumerate(series):
        places = [batch + (i - (len(series) - 1) / 2) * width for batch in range(len(batches))]
        axes.bar_label(axes.bar(places, values, width, color=color, label=label), fmt="%.1f")
    axes.set(title=title, yticks=[], ymargin=0.3)
    axes.set_xticks(range(len(batches)), [f"M={m}" for m in batches])
    axes.spines[["top", "left", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="upper left", ncols=2)


def draw(kernels, peers, trips, path):
    def in_p(row):
        pattern = rf"^{row}, M=[14]  +\S+ +(\S+)"
        return [float(value) for value in re.findall(pattern, trips, re.MULTILINE)]

    def each_batch(by_shape):
        return [mean(by_shape(m)) for m in BATCHES]

    ours, best, other, floor = "#1f6feb", "#e08a1e", "#8b6bb8", "#b8bec6"
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "qlinear", "font.size": 9})
    figure, (left, right) = plt.subplots(
        1, 2, figsize=(9.5, 3.2), width_ratios=(5, 3.4), layout="constrained"
    )
    kernel_series = [
        ("Only reading", floor, each_batch(lambda _: kernels["int4_g128:read_only", 0, False])),
        ("qlinear", ours, each_batch(lambda m: kernels["int4_g128", m, False])),
        ("Best peer", best, each_batch(lambda m: best_peer(peers, "int4_g128", m))),
        ("Marlin", other, each_batch(lambda m: peers["int4_g128", m, "vllm_marlin"])),
    ]
    draw_bars(left, "4-bit kernel: µs over nine shapes", BATCHES, kernel_series)
    trip_series = [
        ("Shared memory", ours, in_p("shared memory")),
        ("Bare gRPC echo", floor, in_p("bare echo")),
        ("gRPC", "#7fb0f5", in_p("stream")),
        ("llama.cpp RPC", best, list(LLAMA_CPP_TRIPS_IN_P.values())),
    ]
    draw_bars(right, "Round trip, in TCP ping-pongs", LLAMA_CPP_TRIPS_IN_P, trip_series)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(folder):
    kernels, peers = read_times(folder / "kernels.csv"), read_times(PEERS)
    print("The nine shapes, in µs")
    print_formats(kernels)
    print_peers(kernels, peers, read_times(folder / "tinygemm.csv"))
    print("\nTwenty other shapes")
    print_formats(read_times(folder / "other_shapes.csv"))
    for name in ("large_batches", "formats_at_512", "other_shapes_large"):
        print(f"\n{name}.csv")
        print_batches(read_times(folder / f"{name}.csv"))
    draw(kernels, peers, (folder / "round_trips.txt").read_text(), folder / "speed.svg")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
