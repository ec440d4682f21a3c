// Writes checkpoints as the quantizers do.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/format/quantized_matrix.h"
#include "tests/support/files.h"

namespace qlinear::test {

// Fields of `bits` bits, lowest bit first, padded to whole 32-bit words.
std::vector<uint32_t> PackStream(const Bytes& fields, int bits);

template <typename T>
std::vector<T> Transpose(const std::vector<T>& items, int64_t rows, int64_t item_size = 1) {
  const int64_t columns = std::ssize(items) / item_size / rows;
  std::vector<T> result(items.size());
  for (int64_t i = 0; i < rows * columns; ++i) {
    std::copy_n(&items[i * item_size], item_size,
                &result[(i % columns * rows + i / columns) * item_size]);
  }
  return result;
}

// Each of the rows as a stream of its own.
std::vector<uint32_t> PackRows(const Bytes& fields, int64_t rows, int bits);

class CheckpointWriter {
 public:
  using Shape = std::vector<int64_t>;

  template <typename T>
  void Add(const std::string& name, std::string_view dtype, Shape shape,
           const std::vector<T>& items) {
    tensors_[name] = {
        std::string(dtype), std::move(shape),
        std::string(reinterpret_cast<const char*>(items.data()), items.size() * sizeof(T))};
  }
  void Add(const std::string& name, Shape shape, const FloatArray& values) {
    Add(name, NameOf(values.type), std::move(shape), values.bytes);
  }
  // A grid of the matrix's groups, as [groups, rows].
  void AddGroupMajor(const std::string& name, const QuantizedMatrix& matrix,
                     const FloatArray& grid);
  void AddBias(const std::string& layer, const QuantizedMatrix& matrix);
  void AddDense(const std::string& layer, const QuantizedMatrix& matrix);
  // With exact zero points, as version 2 has them.
  void AddGptq(const std::string& layer, const QuantizedMatrix& matrix);
  // Gives another layer the tensors of this one.
  void Repeat(const std::string& layer, const std::string& other);
  void Remove(const std::string& name) { tensors_.erase(name); }

  // As a safetensors file.
  std::string Serialize() const;
  // model.safetensors and config.json. Returns the folder.
  fs::path Save(const fs::path& folder, std::string_view config) const;

 private:
  struct Entry {
    std::string dtype;
    Shape shape;
    std::string data;
  };

  std::map<std::string, Entry> tensors_;
};

// A config.json for AddGptq.
std::string GptqConfig(int bits, int64_t group_size, std::string_view model_type = "llama");

}  // namespace qlinear::test
