#pragma once

#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/memory.h"
#include "kernels/format/float_type.h"
#include "storage/file.h"

namespace qlinear {

using Shape = std::vector<int64_t>;

// Where a tensor lies in a file, and what it claims to be. Each check that fails names both.
struct Tensor {
  std::string name;
  std::string dtype;  // As its container spells it: "BF16", "I32", "Q4_K".
  Shape shape;        // Outermost first.
  std::shared_ptr<const File> file;
  int64_t offset = 0;
  int64_t bytes = 0;

  // Checks the type, and that this is a matrix that is neither empty nor too large.
  std::pair<int64_t, int64_t> MatrixShape(std::string_view expected_dtype) const;
  const Tensor& ExpectType(std::string_view expected) const;
  const Tensor& ExpectShape(const Shape& expected) const;

  // Set for F16, BF16 and F32.
  std::optional<FloatType> float_type() const;
  // Item `index` along the first dimension.
  Tensor Slice(int64_t index) const;
  // Some of the first dimension.
  Tensor Rows(int64_t first, int64_t count) const;

  template <typename T = uint8_t>
  std::vector<T> Read() const {
    auto values = Zeroed<std::vector<T>>(bytes / sizeof(T));
    file->Read(offset, {reinterpret_cast<uint8_t*>(values.data()), values.size() * sizeof(T)});
    return values;
  }
  // Checks that the type is F16, BF16 or F32, but not the values.
  FloatArray ReadAnyFloats() const;
  // Also checks that every value is finite.
  FloatArray ReadFloats() const { return ExpectFinite(ReadAnyFloats()); }
  FloatArray ReadFloatsAs(FloatType type) const { return ExpectFinite({type, Read()}); }
  FloatArray ExpectFinite(FloatArray values) const;

  template <typename... Args>
  [[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) const {
    file->Refuse("tensor {:?}: {}", name, fmt::format(format, std::forward<Args>(args)...));
  }
};

// By name.
using Tensors = std::map<std::string, Tensor, std::less<>>;

// Refuses a name that is already there.
void AddTensor(Tensor tensor, Tensors& tensors);

// `factor` times the product of the dimensions. Empty if one is negative, or if that overflows.
std::optional<int64_t> CheckedProduct(const Shape& shape, int64_t factor);

}  // namespace qlinear
