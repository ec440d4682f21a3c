// The formats that keep `weight` in rows, with its scales beside it.
#include "tests/support/packing.h"

namespace qlinear::test {

using enum Element;

PackedLayer Fp8(Random& random) {
  MatrixSpec spec = AwkwardSpec(random, kE4M3);
  const std::string_view method = random.Pick({"tensor", "row", "block"});
  const bool has_blocks = method == "block";
  if (method == "tensor") spec.group_rows = spec.rows;
  if (has_blocks) spec.group_rows = random.Pick({1, 16, 128});
  if (has_blocks) spec.group_columns = random.Pick({32, 128});
  spec.scales_divide = random.Between(0, 2) == 0;
  if (!spec.scales_divide && random.Coin()) spec.scale_type = FloatType::kE8M0;
  if (spec.scales_divide) spec.scale_type = FloatType::kF32;
  QuantizedMatrix matrix = random.Matrix(spec);
  matrix.factor = 1;

  CheckpointWriter writer;
  writer.Add("layer.weight", "F8_E4M3", {spec.rows, spec.columns}, matrix.codes);
  CheckpointWriter::Shape grid{matrix.row_groups(), matrix.column_groups()};
  if (!has_blocks) grid.resize(random.Between(method == "row" ? 1 : 0, 2));
  writer.Add(has_blocks || random.Coin() ? "layer.weight_scale_inv" : "layer.weight_scale", grid,
             matrix.scales);
  return Finish(
      writer, matrix, R"("quant_method": "fp8", "weight_block_size": {}{})",
      has_blocks ? fmt::format("[{}, {}]", spec.group_rows, spec.group_columns) : "null",
      spec.scales_divide
          ? fmt::format(R"(, "weight_scale_semantics": "inverse", "weight_scale_method": "{}")",
                        method)
          : "");
}

PackedLayer ModelOpt(Random& random) {
  const std::string_view algorithm = random.Pick({"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "NVFP4"});
  const bool is_fp4 = algorithm == "NVFP4";
  MatrixSpec spec = AwkwardSpec(random, is_fp4 ? kE2M1 : kE4M3, 1, 16);
  if (algorithm == "FP8") spec.group_rows = spec.rows;
  if (is_fp4) spec.group_columns = 16;
  if (is_fp4) spec.scale_type = FloatType::kE4M3;
  const QuantizedMatrix matrix = random.Matrix(spec);

  CheckpointWriter writer;
  writer.Add("layer.weight", is_fp4 ? "U8" : "F8_E4M3",
             {spec.rows, spec.columns * BitsOf(matrix) / 8},
             PackStream(matrix.codes, BitsOf(matrix)));
  CheckpointWriter::Shape grid{matrix.row_groups(), matrix.column_groups()};
  if (!is_fp4) grid.resize(algorithm == "FP8" ? 0 : 1);
  writer.Add("layer.weight_scale", grid, matrix.scales);
  writer.Add("layer.input_scale", "F32", {}, std::vector{3.0F});
  if (is_fp4) writer.Add("layer.weight_scale_2", "F32", {}, std::vector{matrix.factor});
  if (random.Coin()) return Finish(writer, matrix, R"("quant_algo": "{}")", algorithm);
  return Finish(writer, matrix,
                R"("quant_method": "modelopt", "quant_algo": "MIXED_PRECISION", )"
                R"("quantized_layers": {{"layer": {{"quant_algo": "{}"}}}})",
                algorithm);
}

PackedLayer BitsAndBytes4(Random& random) {
  constexpr int kNested = 256;
  constexpr float kOffset = 3.5;
  const MatrixSpec spec = AwkwardSpec(random, kU4, 1, random.Pick({1, 64, 256}));
  const int64_t count = spec.rows * spec.columns;
  const int block = random.Pick({64, 64, 128});
  const int64_t blocks = CeilDiv<int64_t>(count, block);
  const Bytes codes = random.Codes(count, 4);
  const std::vector<float> values = random.Normal(16);

  CheckpointWriter writer;
  const auto add = [&](const char* suffix, const char* dtype, const auto& items) {
    writer.Add(fmt::format("layer.weight.{}", suffix), dtype, {std::ssize(items)}, items);
  };
  const Bytes packed = PackHighFirst(codes, 4);
  const int64_t item_bytes = packed.size() % 2 == 0 && random.Coin() ? 2 : 1;
  writer.Add("layer.weight", item_bytes == 1 ? "U8" : "BF16", {std::ssize(packed) / item_bytes, 1},
             packed);
  add("quant_map", "F32", values);
  const std::string state = fmt::format(
      R"({{"shape": [{}, {}], "blocksize": {}, "nested_blocksize": {}, "nested_offset": {}}})",
      spec.rows, spec.columns, block, kNested, kOffset);
  add("quant_state.bitsandbytes__nf4", "U8", Bytes(state.begin(), state.end()));

  const std::vector<float> plain = random.Normal(blocks);
  Values scales(plain.begin(), plain.end());
  if (random.Coin()) {
    add("absmax", "F32", plain);
  } else {
    const Bytes inner = random.Codes(blocks, 8);
    const std::vector<float> table = random.Normal(256);
    const std::vector<float> outer = random.Normal(CeilDiv<int64_t>(blocks, kNested));
    add("absmax", "U8", inner);
    add("nested_quant_map", "F32", table);
    add("nested_absmax", "F32", outer);
    for (int64_t i = 0; i < blocks; ++i)
      scales[i] = double{table[inner[i]]} * outer[i / kNested] + kOffset;
  }
  Values weights(count);
  for (int64_t i = 0; i < count; ++i) weights[i] = values[codes[i]] * scales[i / block];
  return {writer.Serialize(),
          R"({"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": true}})",
          weights};
}

PackedLayer BitsAndBytes8(Random& random) {
  QuantizedMatrix matrix = random.Matrix(AwkwardSpec(random, kU8));
  matrix.factor = 1.0F / 127;
  Bytes stored = matrix.codes;
  for (uint8_t& code : stored) code -= matrix.zero;
  CheckpointWriter writer;
  writer.Add("layer.weight", "I8", {matrix.rows, matrix.columns}, stored);
  writer.Add("layer.SCB", {matrix.rows}, matrix.scales);
  writer.Add("layer.weight_format", "U8", {}, Bytes{0});
  return Finish(writer, matrix, R"("quant_method": "bitsandbytes", "load_in_8bit": true)");
}

PackedLayer Mlx(Random& random) {
  const int group = random.Pick({32, 64, 128});
  MatrixSpec spec = AwkwardSpec(random, random.Pick({kU2, kU3, kU4, kU5, kU6, kU8}), 1, group);
  spec.group_columns = group;
  spec.offsets = true;
  QuantizedMatrix matrix = random.Matrix(spec);
  matrix.zero = 0;
  const int bits = BitsOf(matrix);
  CheckpointWriter writer;
  writer.Add("layer.weight", "U32", {spec.rows, spec.columns * bits / 32},
             PackStream(matrix.codes, bits));
  writer.Add("layer.scales", {spec.rows, matrix.column_groups()}, matrix.scales);
  writer.Add("layer.biases", {spec.rows, matrix.column_groups()}, matrix.offsets);
  const std::string own = fmt::format(R"("bits": {}, "group_size": {})", bits, group);
  return {
      writer.Serialize(),
      fmt::format(R"({{"quantization": {{{}}}}})",
                  random.Coin() ? own : R"("bits": 4, "group_size": 64, "layer": {)" + own + "}"),
      WeightsOf(matrix)};
}

}  // namespace qlinear::test
