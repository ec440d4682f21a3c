// llama.cpp's CPU code, as a peer.
#pragma once

#include <functional>
#include <string>

namespace qlinear::bench {

struct CpuProblem {
  std::string format;  // As ggml names it.
  int n = 0;
  int k = 0;
  int m = 0;
  int threads = 0;
  int copies = 0;
  int top_k = 0;  // If not 0, the copies are gated MLPs of width n, and each row takes so many.

  int CopyOf(int turn, int row, int pick) const {
    return ((turn * m + row) * top_k + pick) % copies;
  }
};

// Each call of the result takes the next copies of the weights.
std::function<void()> LlamaCpuWork(const CpuProblem& problem);

}  // namespace qlinear::bench
