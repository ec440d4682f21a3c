#include "storage/safetensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "base/arithmetic.h"

namespace qlinear {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int64_t kLengthBytes = 8;

int BitsOf(const Tensor& tensor) {
  static const std::map<std::string, int> kBits = {
      {"F4", 4},   {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},    {"U8", 8},
      {"I8", 8},   {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"U16", 16},
      {"I16", 16}, {"F16", 16},    {"BF16", 16},   {"U32", 32},    {"I32", 32},
      {"F32", 32}, {"U64", 64},    {"I64", 64},    {"F64", 64},    {"C64", 64}};
  const auto found = kBits.find(tensor.dtype);
  if (found == kBits.end()) tensor.Refuse("unknown type {:?}", tensor.dtype);
  return found->second;
}

Shape ReadSizes(const Tensor& tensor, const json& entry, const char* key) {
  const auto is_size = [](const json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= INT64_MAX / 2;
  };
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    tensor.Refuse("{} must be a list of whole numbers", key);
  }
  return list->get<Shape>();
}

// `tensor` comes with its name and file.
Tensor ReadEntry(Tensor tensor, const json& entry, int64_t data_start) {
  const auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string()) tensor.Refuse("it has no dtype");
  tensor.dtype = dtype->get<std::string>();
  tensor.shape = ReadSizes(tensor, entry, "shape");
  const Shape range = ReadSizes(tensor, entry, "data_offsets");
  const std::optional<int64_t> bits = CheckedProduct(tensor.shape, BitsOf(tensor));
  if (!bits || range.size() != 2 || range[1] - range[0] != *bits / 8) {
    tensor.Refuse("data_offsets {} do not fit {} {}", range, tensor.dtype, tensor.shape);
  }
  tensor.offset = data_start + range[0];
  tensor.bytes = *bits / 8;
  if (tensor.offset + tensor.bytes > tensor.file->size()) {
    tensor.Refuse("the file is truncated: it has {} bytes, and the tensor ends at {}",
                  tensor.file->size(), tensor.offset + tensor.bytes);
  }
  return tensor;
}

void CheckCoverage(const File& file, const Tensors& tensors, int64_t data_start) {
  std::vector<const Tensor*> in_order;
  for (const auto& [name, tensor] : tensors) in_order.push_back(&tensor);
  std::ranges::sort(in_order, {}, [](const Tensor* t) { return std::pair(t->offset, t->bytes); });
  int64_t end = data_start;
  for (const Tensor* tensor : in_order) {
    if (tensor->offset != end) tensor->Refuse("it overlaps another tensor, or follows a gap");
    end += tensor->bytes;
  }
  if (end != file.size()) file.Refuse("{} bytes follow the last tensor", file.size() - end);
}

int64_t ReadHeaderLength(const File& file) {
  const std::string start = file.ReadText(0, kLengthBytes);
  if (start == "version ") file.Refuse("this is a Git LFS pointer: run `git lfs pull`");
  const auto length = LoadAs<int64_t>(start.data());
  if (length < 2 || length > kMaxJsonBytes) file.Refuse("not a safetensors file");
  return length;
}

}  // namespace

Tensors OpenSafetensors(const fs::path& path, const Root& root) {
  const auto file = std::make_shared<const File>(path, root);
  const int64_t length = ReadHeaderLength(*file);
  const int64_t data_start = kLengthBytes + length;

  // Taking entries as they are parsed shows repeated names, and keeps memory small.
  Tensors tensors;
  std::string name;
  const auto take_entry = [&](int depth, json::parse_event_t event, const json& parsed) {
    using enum json::parse_event_t;
    if (depth > 3 || (depth == 0 && event != object_start && event != object_end)) {
      file->Refuse("not a safetensors file");
    }
    if (depth != 1 || event == object_start) return true;
    if (event == key) {
      name = parsed.get<std::string>();
      return true;
    }
    if (name != "__metadata__") {
      AddTensor(ReadEntry({.name = name, .file = file}, parsed, data_start), tensors);
    }
    return false;
  };
  try {
    std::ignore = json::parse(file->ReadText(kLengthBytes, length), take_entry);
  } catch (const json::exception& error) {
    file->Refuse("the header is not JSON: {}", error.what());
  }
  CheckCoverage(*file, tensors, data_start);
  return tensors;
}

}  // namespace qlinear
