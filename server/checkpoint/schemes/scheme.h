// A scheme is one quantizer's way of storing a layer. Each has a file here that reads its tensors
// into a QuantizedMatrix; the bias is the caller's.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "kernels/format/quantized_matrix.h"
#include "server/checkpoint/config.h"
#include "server/checkpoint/layer_tensors.h"
#include "server/checkpoint/weight_files.h"

namespace qlinear {

// Thread-safe.
using LayerReader = std::function<QuantizedMatrix(LayerTensors&)>;

// Where tools differ in more than a layer's format.
enum class Writer : uint8_t {
  kUnquantized,
  kGguf,
  kGptqModel,
  kAutoRound,
  kLlmCompressor,
  kMlx,
  kOther
};

struct Scheme {
  LayerReader read;
  Writer writer = Writer::kOther;
};

// Finds the quantization config, in `model_config` or in a file beside it, and its scheme.
Scheme ChooseScheme(const WeightFiles& files, const Root& root, const Config& model_config);

// `side_file` is quantize_config.json, which may be absent.
LayerReader GptqScheme(const Config& config, const Config& side_file);
LayerReader AwqScheme(const Config& config);
LayerReader AutoRoundScheme(const Config& config);
LayerReader CompressedTensorsScheme(const Config& config);
LayerReader Fp8Scheme(const Config& config);
LayerReader ModelOptScheme(const Config& config);
LayerReader BitsAndBytesScheme(const Config& config);
LayerReader MlxScheme(const Config& config);
LayerReader EetqScheme(const Config& config);
LayerReader DeepSpeedScheme(const Config& config);
LayerReader FpxScheme(const Config& config);
LayerReader W4Afp8Scheme(const Config& config);
QuantizedMatrix ReadGptOssMxfp4(LayerTensors& layer);
QuantizedMatrix ReadGgufLayer(LayerTensors& layer);
QuantizedMatrix ReadDense(LayerTensors& layer);

// What the readers share.

// Refuses a key that is set and not among these, if its name speaks of how weights are stored.
void ExpectKnownKeys(const Config& config, std::initializer_list<std::string_view> known);

// The codes of an I8 or F8_E4M3 matrix, and of E2M1 pairs with the low nibble first.
QuantizedMatrix ReadInt8Codes(const Tensor& codes);
QuantizedMatrix ReadFp8Codes(const Tensor& codes);
QuantizedMatrix ReadFp4Codes(const Tensor& codes, std::string_view dtype, int64_t group_size);
// Checks the shape of a grid of the matrix's groups. One value may also be a scalar or [1], and one
// for each row [N].
const Tensor& ExpectGrid(const Tensor& tensor, const QuantizedMatrix& matrix);
// A tensor of one finite value.
float ReadScalar(const Tensor& tensor);

Element UnsignedElement(int bits);
// A matrix with its shape and groups, and nothing in it yet. Groups are cut to the row's length.
QuantizedMatrix EmptyMatrix(const Tensor& codes, Element element, int64_t rows, int64_t columns,
                            int64_t group_size);
// Reads a grid that is stored as [groups, rows].
FloatArray ReadGroupMajor(const Tensor& tensor, const QuantizedMatrix& matrix);
// Reads each column's group, and checks that it is one.
std::vector<int32_t> ReadGroupIndices(const Tensor& tensor, const QuantizedMatrix& matrix);
// Sets the matrix's groups to blocks of [rows, columns], as a config lists them.
void SetBlockSize(const Config& size, QuantizedMatrix& matrix);

}  // namespace qlinear
