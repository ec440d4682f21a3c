#include "tests/support/checkpoint_writer.h"

#include <fmt/ranges.h>

namespace qlinear::test {

std::vector<uint32_t> PackStream(const Bytes& fields, int bits) {
  std::vector<uint32_t> words(CeilDiv(fields.size() * bits, 32));
  for (size_t i = 0; i < fields.size(); ++i) {
    const uint64_t shifted = uint64_t{fields[i]} << (i * bits % 32);
    words[i * bits / 32] |= static_cast<uint32_t>(shifted);
    if (shifted >> 32 != 0) words[i * bits / 32 + 1] |= shifted >> 32;
  }
  return words;
}

std::vector<uint32_t> PackRows(const Bytes& fields, int64_t rows, int bits) {
  const int64_t columns = std::ssize(fields) / rows;
  std::vector<uint32_t> words;
  for (auto row = fields.begin(); row != fields.end(); row += columns) {
    const std::vector<uint32_t> stream = PackStream({row, row + columns}, bits);
    words.insert(words.end(), stream.begin(), stream.end());
  }
  return words;
}

void CheckpointWriter::AddGroupMajor(const std::string& name, const QuantizedMatrix& matrix,
                                     const FloatArray& grid) {
  Add(name, NameOf(grid.type), {matrix.column_groups(), matrix.rows},
      Transpose(grid.bytes, matrix.rows, SizeOf(grid.type)));
}

void CheckpointWriter::AddBias(const std::string& layer, const QuantizedMatrix& matrix) {
  if (!matrix.bias.empty()) Add(layer + ".bias", "F32", {matrix.rows}, matrix.bias);
}

void CheckpointWriter::AddDense(const std::string& layer, const QuantizedMatrix& matrix) {
  Add(layer + ".weight", NameOf(FloatTypeOf(matrix.element)), {matrix.rows, matrix.columns},
      matrix.codes);
  AddBias(layer, matrix);
}

void CheckpointWriter::AddGptq(const std::string& layer, const QuantizedMatrix& matrix) {
  const int bits = InfoOf(matrix.element).bits;
  const int64_t groups = matrix.column_groups();
  Add(layer + ".qweight", "I32", {CeilDiv(matrix.columns * bits, 32), matrix.rows},
      Transpose(PackRows(matrix.codes, matrix.rows, bits), matrix.rows));
  const Bytes zeros =
      matrix.zeros.empty() ? Bytes(matrix.rows * groups, matrix.zero) : matrix.zeros;
  Add(layer + ".qzeros", "I32", {groups, CeilDiv(matrix.rows * bits, 32)},
      PackRows(Transpose(zeros, matrix.rows), groups, bits));
  AddGroupMajor(layer + ".scales", matrix, matrix.scales);
  std::vector<int32_t> group_of_column = matrix.group_of_column;
  while (std::ssize(group_of_column) < matrix.columns) {
    group_of_column.push_back(
        static_cast<int32_t>(std::ssize(group_of_column) / matrix.group_columns));
  }
  Add(layer + ".g_idx", "I32", {matrix.columns}, group_of_column);
  AddBias(layer, matrix);
}

void CheckpointWriter::Repeat(const std::string& layer, const std::string& other) {
  const std::map<std::string, Entry> parts(tensors_.lower_bound(layer + '.'),
                                           tensors_.lower_bound(layer + '/'));
  for (const auto& [name, tensor] : parts) tensors_[other + name.substr(layer.size())] = tensor;
}

std::string CheckpointWriter::Serialize() const {
  std::vector<std::string> entries;
  size_t end = 0;
  for (const auto& [name, tensor] : tensors_) {
    entries.push_back(fmt::format(R"("{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})",
                                  name, tensor.dtype, tensor.shape, end, end + tensor.data.size()));
    end += tensor.data.size();
  }
  const std::string header = fmt::format("{{{}}}", fmt::join(entries, ","));
  const uint64_t length = header.size();
  std::string file = std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header;
  file.reserve(file.size() + end);
  for (const auto& [name, tensor] : tensors_) file += tensor.data;
  return file;
}

fs::path CheckpointWriter::Save(const fs::path& folder, std::string_view config) const {
  WriteFile(folder / "model.safetensors", Serialize());
  WriteFile(folder / "config.json", config);
  return folder;
}

std::string GptqConfig(int bits, int64_t group_size, std::string_view model_type) {
  return fmt::format(R"({{"model_type": "{}", "quantization_config": {{"quant_method": "gptq", )"
                     R"("checkpoint_format": "gptq_v2", "bits": {}, "group_size": {}}}}})",
                     model_type, bits, group_size);
}

}  // namespace qlinear::test
