#pragma once

#include <concepts>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace qlinear {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;

template <std::integral T>
constexpr T CeilDiv(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <std::integral T>
constexpr T RoundUp(T value, std::type_identity_t<T> multiple) {
  return CeilDiv(value, multiple) * multiple;
}

// Item `index` of an array of T that need not be aligned.
template <typename T>
T LoadAs(const void* array, int64_t index = 0) {
  T value;
  std::memcpy(&value, static_cast<const char*>(array) + index * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void StoreAs(void* array, int64_t index, std::type_identity_t<T> value) {
  std::memcpy(static_cast<char*>(array) + index * sizeof(T), &value, sizeof(T));
}

}  // namespace qlinear
