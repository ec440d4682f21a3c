// GPTQ: `qweight` [K·b/32, N] has a stream down each column, `qzeros` [G, N·b/32] one along each
// row.
#include "server/checkpoint/schemes/gptq.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <string>
#include <vector>

#include "server/checkpoint/pattern.h"
#include "storage/unpack.h"

namespace qlinear {
namespace {

// Every row is the same, and repeats every three words, as one value does at any width.
bool IsUniform(std::span<const uint32_t> words, int64_t words_per_row) {
  for (int64_t i = 0; i < std::ssize(words); ++i) {
    if (words[i] != words[i % words_per_row % 3]) return false;
  }
  return true;
}

// A one in each whole field of this word of a row.
uint32_t OnesInWord(int bits, int64_t word) {
  constexpr std::array<uint32_t, 3> kThreeBit{0x24924924, 0x92492492, 0x49249249};
  return bits == 3 ? kThreeBit.at(word % 3) : UINT32_MAX / ((1U << bits) - 1);
}

void ReadZeros(const Tensor& tensor, const GptqLayout& layout, QuantizedMatrix& matrix) {
  const int64_t groups = matrix.column_groups();
  const int64_t words_per_row = CeilDiv(matrix.rows * layout.bits, 32);
  std::vector<uint32_t> words =
      tensor.ExpectType("I32").ExpectShape({groups, words_per_row}).Read<uint32_t>();
  // This also rescues version 2 files that are labelled as version 1.
  if (layout.zeros != GptqZeros::kExact && layout.symmetric && IsUniform(words, words_per_row)) {
    matrix.zero = 1 << (layout.bits - 1);
    return;
  }
  if (layout.zeros == GptqZeros::kWordLessOne) {
    for (int64_t i = 0; i < std::ssize(words); ++i) {
      words[i] += OnesInWord(layout.subtracted_bits, i % words_per_row);
    }
  }
  Bytes zeros = UnpackRows({reinterpret_cast<const uint8_t*>(words.data()), 4 * words.size()},
                           groups, matrix.rows, layout.bits);
  if (layout.zeros == GptqZeros::kFieldLessOne) {
    for (uint8_t& zero : zeros) zero = (zero + 1) % (1 << layout.bits);
  }
  matrix.zeros = Transposed(zeros, groups, matrix.rows);
}

void ExpectGptqKeys(const Config& config) {
  ExpectKnownKeys(config, {"bits", "w_bit", "wbits", "group_size", "q_group_size", "sym", "format",
                           "checkpoint_format", "is_marlin_format", "pack_dtype", "pack_impl",
                           "rotation", "data_type", "zero_point"});
}

class Gptq {
 public:
  Gptq(const Config& config, const Config& side_file) {
    for (const Config& part : {config, side_file}) ExpectGptqKeys(part);
    // Transformers copies only some keys into config.json.
    const auto key = [&](const char* name) { return config[name].Or(side_file[name]); };
    const Config format = key("checkpoint_format").Or(key("format"));
    is_v2_ = format.Keyword() == "gptq_v2";
    if (format && !is_v2_ && format.Keyword() != "gptq") {
      format.Refuse("the {:?} packing is not supported", format.Keyword());
    }
    if (const Config marlin = key("is_marlin_format"); marlin.ValueOr(false)) {
      marlin.Refuse("the Marlin packing is not supported");
    }
    if (const Config type = key("pack_dtype"); type && !type.Keyword().ends_with("int32")) {
      type.Refuse("packing into {:?} is not supported", type.Keyword());
    }
    if (const Config rotation = key("rotation").Or(key("meta")["rotation"])) {
      rotation.Refuse("rotated weights are not supported");
    }

    bits_ = key("bits").Or(key("w_bit")).Or(key("wbits"));
    group_size_ = key("group_size").Or(key("q_group_size"));
    symmetric_ = key("sym");
    gptqmodel_ = GptqModelVersion(key("meta")["quantizer"]);
    from_auto_round_ = key("provider").Keyword() == "auto-round";
    // The first match wins, and config.json has its keys sorted.
    for (const auto& [text, values] : side_file["dynamic"].Or(config["dynamic"]).Members()) {
      const bool dense = text.starts_with("-:");
      const size_t prefix = dense || text.starts_with("+:") ? 2 : 0;
      ExpectKnownKeys(values, {"bits", "group_size", "sym"});
      overrides_.push_back({Pattern(text.substr(prefix), values.location()), dense, values});
    }
  }

  QuantizedMatrix operator()(LayerTensors& layer) const {
    const auto match = std::ranges::find_if(overrides_, [&](const Override& candidate) {
      return candidate.pattern.MatchesStartOf(layer.name());
    });
    if (match != overrides_.end() && match->dense) {
      layer.Refuse("it is quantized, but {} says that it is not", match->values.location());
    }
    const Config values = match == overrides_.end() ? Config() : match->values;
    GptqLayout layout{
        .bits = bits_.OneOf({2, 3, 4, 8}),
        .group_size = (values["group_size"] ? values["group_size"] : group_size_).GroupSize(),
        .symmetric = values["sym"].Or(symmetric_).ValueOr(false)};
    layout.subtracted_bits = layout.bits;
    if (values["bits"]) layout.bits = values["bits"].OneOf({2, 3, 4, 8});
    // Before 7.3.2, GPTQModel went by the top-level width even in an overridden layer.
    if (!gptqmodel_ || *gptqmodel_ >= Version{7, 3, 2}) layout.subtracted_bits = layout.bits;
    layout.zeros = ZeroConvention(layout.subtracted_bits);
    return ReadGptq(layer, layout);
  }

 private:
  struct Override {
    Pattern pattern;
    bool dense;
    Config values;
  };

  GptqZeros ZeroConvention(int bits) const {
    if (is_v2_) return GptqZeros::kExact;
    const bool whole_words =
        bits == 3 ? gptqmodel_ && *gptqmodel_ < Version{7, 0, 0} : gptqmodel_ || from_auto_round_;
    return whole_words ? GptqZeros::kWordLessOne : GptqZeros::kFieldLessOne;
  }

  Config bits_;
  Config group_size_;
  Config symmetric_;
  bool is_v2_ = false;
  std::optional<Version> gptqmodel_;
  bool from_auto_round_ = false;
  std::vector<Override> overrides_;
};

}  // namespace

std::optional<Version> GptqModelVersion(const Config& quantizers) {
  if (!quantizers) return std::nullopt;
  for (const Config& item : quantizers.is_list() ? quantizers.Items() : std::vector{quantizers}) {
    const std::vector<std::string> parts = absl::StrSplit(item.Keyword(), absl::ByAnyChar(":.-+"));
    if (parts.front() != "gptqmodel") continue;
    Version version{};
    for (size_t i = 0; i < version.size() && i + 1 < parts.size(); ++i) {
      std::from_chars(parts[i + 1].data(), std::to_address(parts[i + 1].end()), version.at(i));
    }
    return version;
  }
  return std::nullopt;
}

QuantizedMatrix ReadGptq(LayerTensors& layer, const GptqLayout& layout) {
  const Tensor& codes = layer.Take("qweight");
  const auto [words, rows] = codes.MatrixShape("I32");
  // Only g_idx can tell that the last word is not full.
  const Tensor* groups = layer.TakeOptional("g_idx");
  const int64_t columns =
      groups != nullptr && groups->shape.size() == 1 ? groups->shape[0] : words * 32 / layout.bits;
  QuantizedMatrix matrix =
      EmptyMatrix(codes, UnsignedElement(layout.bits), rows, columns, layout.group_size);
  codes.ExpectShape({CeilDiv(columns * layout.bits, 32), rows});
  matrix.scales = ReadGroupMajor(layer.Take("scales"), matrix);
  ReadZeros(layer.Take("qzeros"), layout, matrix);
  if (groups != nullptr) matrix.group_of_column = ReadGroupIndices(*groups, matrix);
  matrix.codes = UnpackWordColumns(codes.Read(), rows, columns, layout.bits);
  return matrix;
}

LayerReader GptqScheme(const Config& config, const Config& side_file) {
  return Gptq(config, side_file);
}

}  // namespace qlinear
