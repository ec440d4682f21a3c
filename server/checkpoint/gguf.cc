#include "server/checkpoint/gguf.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/arithmetic.h"
#include "base/names.h"
#include "server/checkpoint/schemes/gguf_blocks.h"

namespace qlinear {
namespace {

constexpr std::string_view kMagic = "GGUF";

// The types of metadata values.
constexpr uint32_t kU16 = 2;
constexpr uint32_t kU32 = 4;
constexpr uint32_t kF32 = 6;
constexpr uint32_t kString = 8;
constexpr uint32_t kArray = 9;
constexpr std::array kValueBytes{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

// Reads a header from front to back. Vocabularies make it long, so it is buffered.
class Cursor {
 public:
  explicit Cursor(const File& file) : file_(file) {}

  int64_t position() const { return position_; }

  template <typename T>
  T Read() {
    return LoadAs<T>(Take(sizeof(T)).data());
  }

  std::string ReadName() {
    const auto length = Read<uint64_t>();
    if (length > kBufferBytes) file_.Refuse("a name of {} bytes is too long", length);
    return std::string(Take(static_cast<int64_t>(length)));
  }

  void SkipValues(uint32_t type, uint64_t count, int depth = 0) {
    if (type >= kValueBytes.size() || depth > 8) file_.Refuse("bad metadata of type {}", type);
    if (kValueBytes.at(type) != 0) return Skip(count, kValueBytes.at(type));
    for (uint64_t i = 0; i < count; ++i) {
      if (type == kArray) {
        const auto item_type = Read<uint32_t>();
        SkipValues(item_type, Read<uint64_t>(), depth + 1);
      } else {
        Skip(Read<uint64_t>(), 1);
      }
    }
  }

 private:
  static constexpr int64_t kBufferBytes = 64 * kKiB;

  void Skip(uint64_t count, int64_t bytes_each) {
    if (count > static_cast<uint64_t>((file_.size() - position_) / bytes_each)) {
      file_.Refuse("the file is truncated: it ends inside its header");
    }
    position_ += static_cast<int64_t>(count) * bytes_each;
  }

  std::string_view Take(int64_t bytes) {
    const int64_t start = position_;
    Skip(bytes, 1);
    if (position_ > buffer_start_ + std::ssize(buffer_)) {
      buffer_start_ = start;
      buffer_ = file_.ReadText(start, std::min(kBufferBytes, file_.size() - start));
    }
    return std::string_view(buffer_).substr(start - buffer_start_, bytes);
  }

  const File& file_;
  int64_t position_ = 0;
  int64_t buffer_start_ = 0;
  std::string buffer_;
};

// The offset is still counted from the start of the data.
Tensor ReadTensor(Cursor& cursor, const std::shared_ptr<const File>& file) {
  Tensor tensor{.name = cursor.ReadName(), .file = file};
  const auto rank = cursor.Read<uint32_t>();
  if (rank < 1 || rank > 4) tensor.Refuse("it has {} dimensions", rank);
  for (uint32_t i = 0; i < rank; ++i) tensor.shape.push_back(cursor.Read<int64_t>());
  std::ranges::reverse(tensor.shape);

  const auto id = cursor.Read<uint32_t>();
  const auto known = std::ranges::find(GgufTypes(), id, &GgufType::id);
  const GgufType type = known == GgufTypes().end() ? GgufType{} : *known;
  tensor.dtype = type.name.empty() ? fmt::format("number {}", id) : type.name;
  const std::optional<int64_t> size = CheckedProduct(tensor.shape, std::max(type.block_bytes, 1));
  if (!size || tensor.shape.back() % type.block_values != 0) {
    tensor.Refuse("shape {} does not fit type {}", tensor.shape, tensor.dtype);
  }
  tensor.bytes = type.block_bytes == 0 ? 0 : *size / type.block_values;
  tensor.offset = cursor.Read<int64_t>();
  return tensor;
}

// One F32, or an array with one for each layer.
nlohmann::json ReadFloats(Cursor& cursor, uint32_t type, const File& file) {
  constexpr uint64_t kMostLayers = 65536;
  if (type == kF32) return cursor.Read<float>();
  if (type != kArray || cursor.Read<uint32_t>() != kF32) file.Refuse("expected limits of type F32");
  const auto count = cursor.Read<uint64_t>();
  if (count > kMostLayers) file.Refuse("it has limits for {} layers", count);
  std::vector<float> values(count);
  for (float& value : values) value = cursor.Read<float>();
  return values;
}

void AddPart(const std::filesystem::path& path, const Root& root, int64_t parts,
             nlohmann::json& config, Tensors& all) {
  const auto file = std::make_shared<const File>(path, root);
  Cursor cursor(*file);
  if (cursor.Read<uint32_t>() != LoadAs<uint32_t>(kMagic.data())) file->Refuse("not a GGUF file");
  // Version 3 only added big-endian files, which fail this check.
  if (const auto version = cursor.Read<uint32_t>(); version != 2 && version != 3) {
    file->Refuse("GGUF version {} is not supported", version);
  }
  const auto tensor_count = cursor.Read<uint64_t>();
  uint32_t alignment = 32;
  for (auto keys = cursor.Read<uint64_t>(); keys > 0; --keys) {
    const std::string key = cursor.ReadName();
    const auto type = cursor.Read<uint32_t>();
    if (key == "general.architecture" && type == kString) {
      config["model_type"] = ValidUtf8(cursor.ReadName());
    } else if (key == "general.type" && type == kString) {
      if (cursor.ReadName() == "adapter")
        file->Refuse("adapters are not applied. Merge it into its base model");
    } else if (const std::string_view leaf = SplitLast(key).second;
               IsOneOf(leaf, {"swiglu_clamp_exp", "swiglu_clamp_shexp"})) {
      config[leaf] = ReadFloats(cursor, type, *file);
    } else if (key == "general.alignment") {
      alignment = type == kU32 ? cursor.Read<uint32_t>() : 0;
      if (!std::has_single_bit(alignment)) file->Refuse("general.alignment is no power of two");
    } else if (key == "split.count" && type == kU16) {
      const auto expected = cursor.Read<uint16_t>();
      if (expected > parts)
        file->Refuse("it is one of {} parts, but is not named as one", expected);
    } else {
      cursor.SkipValues(type, 1);
    }
  }

  std::vector<Tensor> tensors;
  while (tensors.size() < tensor_count) tensors.push_back(ReadTensor(cursor, file));
  const int64_t data_start = RoundUp(cursor.position(), alignment);
  for (Tensor& tensor : tensors) {
    const int64_t room = file->size() - data_start;
    if (tensor.offset < 0 || tensor.offset > room || tensor.bytes > room - tensor.offset) {
      tensor.Refuse("the file is truncated: it ends before the tensor does");
    }
    tensor.offset += data_start;
    AddTensor(std::move(tensor), all);
  }
}

}  // namespace

bool IsGguf(const std::filesystem::path& path, const Root& root) {
  return File(path, root).ReadText(0, std::ssize(kMagic)) == kMagic;
}

Gguf OpenGguf(const std::filesystem::path& path, const Root& root) {
  Gguf gguf;
  auto config = nlohmann::json::object();
  const std::vector<std::filesystem::path> parts = AllPartsOf(path);
  for (const std::filesystem::path& part : parts)
    AddPart(part, root, std::ssize(parts), config, gguf.tensors);
  gguf.config = Config::Parse(config.dump(), path);
  return gguf;
}

}  // namespace qlinear
