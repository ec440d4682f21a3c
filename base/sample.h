// A few of a tensor's bytes, by which a server and a frontend tell that they have the same file.
// StoredTensor, in linear.proto, fixes their places.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>

namespace qlinear {

inline constexpr int64_t kSamplePiece = 32;

// A stack gets a piece of each expert.
inline int64_t SampleSize(std::span<const int64_t> shape, int64_t bytes) {
  constexpr int64_t kMostToTakeWhole = 4096;
  if (bytes <= kMostToTakeWhole) return bytes;
  const int64_t pieces = std::clamp<int64_t>(shape.size() > 2 ? shape.front() : 0, 4, 1024);
  return std::min(bytes, pieces * kSamplePiece);
}

// `read` takes an offset in the tensor, and a span to fill.
std::string TakeSample(int64_t bytes, int64_t sample_size, const auto& read) {
  std::string sample(sample_size, 0);
  const std::span all(reinterpret_cast<uint8_t*>(sample.data()), sample.size());
  if (sample_size == bytes) {
    read(0, all);
    return sample;
  }
  const int64_t pieces = sample_size / kSamplePiece;
  for (int64_t i = 0; i < pieces; ++i) {
    const int64_t part = bytes / pieces;
    read(i * part + (part - kSamplePiece) / 2, all.subspan(i * kSamplePiece, kSamplePiece));
  }
  return sample;
}

}  // namespace qlinear
