#include "tests/support/packers.h"

#include <fmt/format.h>

#include <array>

#include "tests/support/gguf_writer.h"
#include "tests/support/packing.h"

namespace qlinear::test {
namespace {

using enum Element;

PackedLayer Gptq(Random& random) {
  MatrixSpec spec = AwkwardSpec(random, random.Pick({kU2, kU3, kU4, kU8}));
  spec.group_columns = random.Pick({0, 16, 32, 64, 128});
  spec.zeros = true;
  spec.act_order = random.Coin();
  const QuantizedMatrix matrix = random.Matrix(spec);
  const int bits = BitsOf(matrix);
  const int64_t groups = matrix.column_groups();
  const std::string_view writer_name = random.Pick({"v2", "autogptq", "gptqmodel:7.3.4"});

  // Version 1 stores each zero point less one. GPTQModel lets that borrow from the next field.
  QuantizedMatrix stored = matrix;
  const bool borrows = writer_name.starts_with("gptqmodel") && bits != 3;
  if (writer_name != "v2" && !borrows) {
    for (uint8_t& zero : stored.zeros) zero = (zero - 1) & ((1 << bits) - 1);
  }
  CheckpointWriter writer;
  writer.AddGptq("layer", stored);
  if (borrows) {
    std::vector<uint32_t> words = PackRows(Transpose(matrix.zeros, spec.rows), groups, bits);
    for (uint32_t& word : words) word -= PackStream(Bytes(32 / bits, 1), bits).front();
    writer.Add("layer.qzeros", "I32", {groups, std::ssize(words) / groups}, words);
  }
  return Finish(writer, matrix,
                R"("quant_method": "gptq", "bits": {}, "group_size": {}, "sym": false, )"
                R"("checkpoint_format": "{}", "meta": {{"quantizer": ["{}"]}})",
                bits, GroupSize(spec), writer_name == "v2" ? "gptq_v2" : "gptq", writer_name);
}

PackedLayer AwqGemm(Random& random) {
  MatrixSpec spec = AwkwardSpec(random, kU4, 8);
  spec.group_columns = random.Pick({0, 32, 64, 128});
  spec.zeros = true;
  const QuantizedMatrix matrix = random.Matrix(spec);
  const auto pack = [&](const Bytes& by_row) {
    constexpr std::array kOrder{0, 2, 4, 6, 1, 3, 5, 7};
    const Bytes fields = Transpose(by_row, spec.rows);
    Bytes shuffled(fields.size());
    for (size_t i = 0; i < fields.size(); ++i) shuffled[i] = fields[i - i % 8 + kOrder[i % 8]];
    return PackStream(shuffled, 4);
  };
  CheckpointWriter writer;
  writer.Add("layer.qweight", "I32", {spec.columns, spec.rows / 8}, pack(matrix.codes));
  writer.Add("layer.qzeros", "I32", {matrix.column_groups(), spec.rows / 8}, pack(matrix.zeros));
  writer.AddGroupMajor("layer.scales", matrix, matrix.scales);
  return Finish(writer, matrix, R"("quant_method": "awq", "bits": 4, "group_size": {})",
                GroupSize(spec));
}

PackedLayer AwqGemv(Random& random) {
  MatrixSpec spec = AwkwardSpec(random, kU4, 1, 8);
  spec.group_columns = random.Pick({32, 64, 128});
  spec.zeros = true;
  const QuantizedMatrix matrix = random.Matrix(spec);
  const int64_t words = RoundUp(CeilDiv(matrix.column_groups(), 8), 128 / spec.group_columns);
  const auto pad = [&](const Bytes& grid) {
    const int64_t row_bytes = std::ssize(grid) / spec.rows;
    Bytes columns = Transpose(grid, spec.rows);
    const int64_t padded_bytes = row_bytes / matrix.column_groups() * 8 * words;
    columns.resize(spec.rows * padded_bytes);
    return Transpose(columns, padded_bytes);
  };
  CheckpointWriter writer;
  writer.Add("layer.qweight", "I32", {spec.rows, spec.columns / 8}, PackStream(matrix.codes, 4));
  writer.Add("layer.qzeros", "I32", {spec.rows, words}, PackStream(pad(matrix.zeros), 4));
  writer.Add("layer.scales", {spec.rows, 8 * words}, {spec.scale_type, pad(matrix.scales.bytes)});
  return Finish(writer, matrix,
                R"("quant_method": "awq", "version": "GEMV", "bits": 4, "group_size": {})",
                spec.group_columns);
}

// Chooses a strategy for compressed-tensors, and returns its keys.
std::string ChooseStrategy(Random& random, MatrixSpec& spec) {
  const std::string_view name = random.Pick({"tensor", "channel", "group", "block"});
  if (name == "tensor") spec.group_rows = spec.rows;
  if (name == "block") spec.group_rows = random.Pick({8, 128});
  if (name == "group" || name == "block") spec.group_columns = random.Pick({32, 64, 128});
  return fmt::format(R"("strategy": "{0}", "group_size": {2}, "block_structure": [{1}, {2}])", name,
                     spec.group_rows, GroupSize(spec));
}

PackedLayer FinishCompressed(CheckpointWriter& writer, const QuantizedMatrix& matrix,
                             std::string_view format, std::string_view strategy) {
  writer.Add("layer.weight_scale",
             matrix.scales.type == FloatType::kE8M0 ? "U8" : NameOf(matrix.scales.type),
             {matrix.row_groups(), matrix.column_groups()}, matrix.scales.bytes);
  return Finish(
      writer, matrix,
      R"("quant_method": "compressed-tensors", "format": "{}-quantized", "config_groups": )"
      R"({{"all": {{"targets": ["Linear"], "weights": )"
      R"({{"num_bits": {}, "type": "{}", "symmetric": {}, {}}}}}}})",
      format, BitsOf(matrix), InfoOf(matrix.element).is_integer() ? "int" : "float",
      matrix.zeros.empty(), strategy);
}

PackedLayer CompressedPacked(Random& random) {
  MatrixSpec spec = AwkwardSpec(random, random.Pick({kU4, kU8}));
  const std::string strategy = ChooseStrategy(random, spec);
  spec.zeros = spec.group_rows == 1 && random.Coin();
  spec.act_order = spec.group_rows == 1 && random.Coin();
  const QuantizedMatrix matrix = random.Matrix(spec);
  const int bits = BitsOf(matrix);
  const int64_t groups = matrix.column_groups();
  CheckpointWriter writer;
  writer.Add("layer.weight_packed", "I32", {spec.rows, CeilDiv(spec.columns * bits, 32)},
             PackRows(matrix.codes, spec.rows, bits));
  writer.Add("layer.weight_shape", "I64", {2}, std::vector{spec.rows, spec.columns});
  if (spec.zeros) {
    writer.Add("layer.weight_zero_point", "I32", {CeilDiv(spec.rows * bits, 32), groups},
               Transpose(PackRows(Transpose(matrix.zeros, spec.rows), groups, bits), groups));
  }
  if (spec.act_order)
    writer.Add("layer.weight_g_idx", "I32", {spec.columns}, matrix.group_of_column);
  return FinishCompressed(writer, matrix, "pack", strategy);
}

PackedLayer CompressedBytes(Random& random) {
  const bool is_float = random.Coin();
  MatrixSpec spec = AwkwardSpec(random, is_float ? Element::kE4M3 : kU8);
  const std::string strategy = ChooseStrategy(random, spec);
  spec.zeros = !is_float && random.Coin();
  const QuantizedMatrix matrix = random.Matrix(spec);
  const auto stored = [&](Bytes codes) {
    for (uint8_t& code : codes) code -= matrix.zero;
    return codes;
  };
  CheckpointWriter writer;
  writer.Add("layer.weight", is_float ? "F8_E4M3" : "I8", {spec.rows, spec.columns},
             stored(matrix.codes));
  if (spec.zeros) {
    writer.Add("layer.weight_zero_point", "I8", {matrix.row_groups(), matrix.column_groups()},
               stored(matrix.zeros));
  }
  return FinishCompressed(writer, matrix, is_float ? "float" : "int", strategy);
}

PackedLayer CompressedFp4(Random& random) {
  const bool is_nvidia = random.Coin();
  MatrixSpec spec = AwkwardSpec(random, kE2M1, 1, 8);
  spec.group_columns = is_nvidia ? 16 : 32;
  spec.scale_type = is_nvidia ? FloatType::kE4M3 : FloatType::kE8M0;
  QuantizedMatrix matrix = random.Matrix(spec);
  matrix.factor = is_nvidia ? 1.0F / 64 : 1;
  CheckpointWriter writer;
  writer.Add("layer.weight_packed", "U8", {spec.rows, spec.columns / 2},
             PackStream(matrix.codes, 4));
  if (is_nvidia) writer.Add("layer.weight_global_scale", "F32", {1}, std::vector{64.0F});
  return FinishCompressed(
      writer, matrix, is_nvidia ? "nvfp4-pack" : "mxfp4-pack",
      fmt::format(R"("strategy": "group", "group_size": {})", spec.group_columns));
}

PackedLayer Eetq(Random& random) {
  MatrixSpec spec = AwkwardSpec(random, random.Pick({kU4, kU8}), 64, 64);
  spec.group_columns = random.Pick({0, 64, 128});
  spec.offsets = spec.group_columns != 0 && random.Coin();
  QuantizedMatrix matrix = random.Matrix(spec);
  // As the quantizer leaves it, each channel reaches an extreme code.
  for (int64_t n = 0; n < spec.rows; ++n) matrix.codes[n * spec.columns + n % 64] = 0;
  const int bits = BitsOf(matrix);
  const int per_word = 32 / bits;
  const int rows_together = 16 / bits;
  const std::vector<int> order =
      bits == 8 ? std::vector{0, 2, 1, 3} : std::vector{0, 2, 4, 6, 1, 3, 5, 7};
  Bytes fields(matrix.codes.size());
  for (int64_t p = 0; p < std::ssize(fields); ++p) {
    const int64_t u = p - p % per_word + order[p % per_word];
    const int64_t span = spec.columns * rows_together;
    const int64_t n = u / span * rows_together + u / 64 % rows_together;
    const int64_t v = u % span / 64 / rows_together * 64 + u % 64;
    const int64_t t = v % (128 / bits);
    fields[p] =
        matrix.codes[n * spec.columns + v - t + t % per_word / 2 * 8 + t % 2 + t / per_word * 2];
  }
  CheckpointWriter writer;
  writer.Add("layer.qweight", "I8", {spec.columns, spec.rows * bits / 8}, PackStream(fields, bits));
  writer.AddGroupMajor("layer.weight_scales", matrix, matrix.scales);
  if (spec.offsets) writer.AddGroupMajor("layer.weight_zeros", matrix, matrix.offsets);
  return Finish(writer, matrix, R"("quant_method": "eetq", "bits": {}, "group_size": {})", bits,
                GroupSize(spec));
}

PackedLayer DeepSpeed(Random& random) {
  const bool along_row = random.Coin();
  const int group = random.Pick({2, 6, 24, 64});
  MatrixSpec spec =
      AwkwardSpec(random, random.Pick({kU4, kU8}), along_row ? 1 : group, along_row ? group : 2);
  spec.group_rows = along_row ? 1 : group;
  spec.group_columns = along_row ? group : 1;
  spec.offsets = spec.scales_divide = true;
  QuantizedMatrix matrix = random.Matrix(spec);
  matrix.zero = 0;
  Narrow(std::array{INFINITY}, spec.scale_type, matrix.scales.bytes.data());  // A constant group.
  const int bits = BitsOf(matrix);
  const auto grid = along_row ? std::vector<int64_t>{spec.rows, matrix.column_groups(), 1}
                              : std::vector<int64_t>{matrix.row_groups(), 1, spec.columns};
  CheckpointWriter writer;
  writer.Add("layer.weight", "U8", {spec.rows, spec.columns * bits / 8},
             PackHighFirst(matrix.codes, bits));
  writer.Add("layer.quant_scale", grid, matrix.scales);
  writer.Add("layer.quant_min", grid, matrix.offsets);
  return Finish(writer, matrix,
                R"("quant_method": "deepspeed", "post_init_quant": )"
                R"({{"lay": {{"num_bits": {}, "group_size": {}, "group_dim": {:d}}}}})",
                bits, group, along_row);
}

// FP6-LLM's planes of 1, 2 and 4 bits, the highest bits first.
Bytes Prepack(const QuantizedMatrix& matrix) {
  constexpr std::array kByteOrder{1, 3, 0, 2};
  Bytes planes;
  int bits_left = BitsOf(matrix);
  for (const int width : {1, 2, 4}) {
    if ((BitsOf(matrix) & width) == 0) continue;
    bits_left -= width;
    Bytes plane(matrix.codes.size() * width / 8);
    for (int64_t at = 0; at < std::ssize(matrix.codes); ++at) {
      const int64_t n = at / matrix.columns;
      const int64_t k = at % matrix.columns;
      const int64_t i = 32 * (n / 64 * (matrix.columns / 16) + k / 16) + n % 64 / 16 * 8 +
                        k % 16 / 8 * 4 + n % 16 / 8 * 2 + k % 2;
      const int64_t r = i % (32 / width);
      const int field = matrix.codes[at] >> bits_left & ((1 << width) - 1);
      plane[i * width / 32 * 128 + 4 * (n % 8 * 4 + k % 8 / 2) + kByteOrder[r % 4]] |=
          field << (8 - width - r / 4 * width);
    }
    planes.insert(planes.end(), plane.begin(), plane.end());
  }
  return planes;
}

PackedLayer Fpx(Random& random) {
  const bool prepacked = random.Coin();
  const QuantizedMatrix matrix = random.Matrix(AwkwardSpec(
      random, random.Pick({kE2M2, kE2M3, kE3M2}), prepacked ? 64 : 1, prepacked ? 64 : 8));
  const ElementInfo info = InfoOf(matrix.element);
  CheckpointWriter writer;
  writer.Add("layer.weight", "U8", {matrix.rows, matrix.columns * info.bits / 8},
             prepacked ? Prepack(matrix) : PackHighFirst(matrix.codes, info.bits));
  writer.Add("layer.scales", {matrix.rows}, matrix.scales);
  return Finish(
      writer, matrix,
      R"("quant_method": "fpx", "exponent_bits": {}, "mantissa_bits": {}, "layout": "{}")",
      info.format.exponent_bits, info.format.mantissa_bits, prepacked ? "prepacked" : "plain");
}

PackedLayer W4Afp8(Random& random) {
  MatrixSpec spec = AwkwardSpec(random, kU4, 1, 64);
  spec.group_columns = random.Pick({0, 128});
  QuantizedMatrix matrix = random.Matrix(spec);
  matrix.factor = 1.0F / 7;
  std::ranges::replace(matrix.codes, 0, 8);  // Sign-magnitude has no −8.
  Bytes packed(matrix.codes.size() / 2);
  for (size_t i = 0; i < matrix.codes.size(); ++i) {
    const int value = matrix.codes[i] - 8;
    packed[i / 64 * 32 + i % 32] |= (value > 0 ? value : 8 - value) << (i % 64 < 32 ? 4 : 0);
  }
  const bool on_gpu = random.Coin();
  std::vector shape{spec.rows, spec.columns / 2};
  if (on_gpu) std::ranges::reverse(shape);
  CheckpointWriter writer;
  writer.Add("layer.quant_weight", on_gpu ? "I8" : "U8", shape, packed);
  writer.Add("layer.weight_scale", {spec.rows, matrix.column_groups()}, matrix.scales);
  return Finish(writer, matrix, R"("quant_method": "w4afp8", "layout": "{}", "group_size": {})",
                on_gpu ? "gpu" : "cpu", GroupSize(spec));
}

PackedLayer Gguf(Random& random) {
  using enum GgufType;
  const GgufType type = random.Pick({kQ40, kQ41, kQ80, kQ4K, kQ5K, kQ6K, kQ10, kQ20});
  const MatrixSpec spec = AwkwardSpec(random, kU4, 1, type < kQ4K ? 32 : 256);
  const std::string data = RandomGgufBlocks(random, type, spec.rows * spec.columns);
  return {GgufFile("llama", {{"layer.weight", type, {spec.rows, spec.columns}, data}}), "{}",
          DecodeGgufBlocks(type, data)};
}

}  // namespace

fs::path PackedLayer::Save(const fs::path& folder) const {
  WriteFile(folder / "config.json", config);
  return WriteFile(folder / "weights", file);
}

std::span<const Packer> Packers() {
  static constexpr auto kPackers = std::to_array<Packer>({
      {"Gptq", Gptq},
      {"AwqGemm", AwqGemm},
      {"AwqGemv", AwqGemv},
      {"CompressedPacked", CompressedPacked},
      {"CompressedBytes", CompressedBytes},
      {"CompressedFp4", CompressedFp4},
      {"Fp8", Fp8},
      {"ModelOpt", ModelOpt},
      {"BitsAndBytes4", BitsAndBytes4},
      {"BitsAndBytes8", BitsAndBytes8},
      {"Mlx", Mlx},
      {"Eetq", Eetq},
      {"DeepSpeed", DeepSpeed},
      {"Fpx", Fpx},
      {"W4Afp8", W4Afp8},
      {"Gguf", Gguf},
  });
  return kPackers;
}

}  // namespace qlinear::test
