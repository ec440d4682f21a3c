"""Times PyTorch's 4-bit kernel by the kernel benchmark's method, as a check on the recorded peers.

usage: tinygemm_bench.py PEERS_CSV. It prints those rows again, with today's times.
"""

import csv
import math
import statistics
import sys

import torch

GROUP = 128


def microseconds(n, k, m):
    codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda")
    packed = torch.ops.aten._convert_weight_to_int4pack(codes, 8)
    parameters = torch.randn(k // GROUP, n, 2, dtype=torch.bfloat16, device="cuda")
    count = min(max(math.ceil(400e6 / (packed.nbytes + parameters.nbytes)), 4), 128)
    copies = [(packed.clone(), GROUP, parameters.clone()) for _ in range(count)]
    x = torch.randn(m, k, dtype=torch.bfloat16, device="cuda")

    torch.ops.aten._weight_int4pack_mm(x, *copies[0])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for copy in copies:
            torch.ops.aten._weight_int4pack_mm(x, *copy)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    times = []
    for _ in range(3 + 15):
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end))
    return 1000 * statistics.median(times[3:]) / count


def main(peers):
    print("peer,format,n,k,m,us")
    with open(peers) as file:
        for peer, name, *sizes, _ in csv.reader(file):
            if peer == "tinygemm":
                print(peer, name, *sizes, f"{microseconds(*map(int, sizes)):.2f}", sep=",")


if __name__ == "__main__":
    main(sys.argv[1])
