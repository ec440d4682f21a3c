// `quant_method: fp8`: one scale for the tensor, for each row or for each block.
#include <string>
#include <vector>

#include "base/names.h"
#include "server/checkpoint/schemes/scheme.h"

namespace qlinear {
namespace {

class Fp8 {
 public:
  explicit Fp8(const Config& config) : has_fp4_experts_(config["expert_dtype"].Keyword() == "fp4") {
    ExpectKnownKeys(
        config, {"weight_block_size", "weight_scale_method", "weight_scale_semantics", "scale_fmt",
                 "fmt", "format", "checkpoint_format", "bits", "group_size", "sym", "pack_dtype"});
    for (const auto& [pattern, values] : config["dynamic"].Members()) ExpectKnownKeys(values, {});
    const Config method = config["weight_scale_method"];
    const Config semantics = config["weight_scale_semantics"];
    // Nothing but this tells that `weight_scale_inv` lives up to its name.
    divides_ = method || semantics;
    if (divides_ && semantics.As<std::string>() != "inverse")
      semantics.Refuse("expected inverse, found {:?}", semantics.Keyword());
    if (!IsOneOf(method.Keyword(), {"tensor", "row"})) block_size_ = config["weight_block_size"];
    const Config scale_format = config["scale_fmt"];
    if (!IsOneOf(scale_format.Keyword(), {"", "float", "ue8m0"}))
      scale_format.Refuse("expected float or ue8m0, found {:?}", scale_format.Keyword());
    has_exponents_ = scale_format.Keyword() == "ue8m0";
  }

  QuantizedMatrix operator()(LayerTensors& layer) const {
    const Tensor& codes = layer.Take("weight");
    const Tensor& scales = layer.Take(layer.Has("weight_scale") ? "weight_scale"
                                      : layer.Has("scale")      ? "scale"
                                                                : "weight_scale_inv");
    if (has_fp4_experts_ && codes.dtype == "I8") {
      QuantizedMatrix matrix = ReadFp4Codes(codes, "I8", 32);
      matrix.scales = ReadScales(ExpectGrid(scales, matrix));
      return matrix;
    }
    QuantizedMatrix matrix = ReadFp8Codes(codes);
    if (block_size_) {
      SetBlockSize(block_size_, matrix);
    } else if (CheckedProduct(scales.shape, 1) == 1) {
      matrix.group_rows = matrix.rows;
    } else if (scales.shape == Shape{1, matrix.columns}) {  // A channel of a stack that is turned.
      matrix.group_rows = matrix.rows;
      matrix.group_columns = 1;
    }
    matrix.scales = ReadScales(ExpectGrid(scales, matrix));
    // The tuned loop takes none as narrow as this, and BF16 holds them all.
    if (matrix.scales.type == FloatType::kE8M0)
      matrix.scales = FloatArray::From(matrix.scales.Widened(), FloatType::kBF16);
    return matrix;
  }

 private:
  FloatArray ReadScales(const Tensor& tensor) const {
    const bool is_exponent = tensor.dtype == "F8_E8M0" || (has_exponents_ && tensor.dtype == "U8");
    FloatArray scales = is_exponent ? tensor.ReadFloatsAs(FloatType::kE8M0) : tensor.ReadFloats();
    if (!divides_) return scales;
    std::vector<float> values = scales.Widened();
    for (float& value : values) value = 1 / value;
    return tensor.ExpectFinite(FloatArray::From(values));
  }

  Config block_size_;
  bool has_fp4_experts_;
  bool has_exponents_ = false;
  bool divides_ = false;
};

}  // namespace

LayerReader Fp8Scheme(const Config& config) { return Fp8(config); }

}  // namespace qlinear
