// A scheme is one quantizer's way of storing a layer. Each has a file here that reads its tensors
// into a QuantizedMatrix; the bias is the caller's.
#pragma once

#include <cstdint>
#include <functional>

#include "kernels/format/quantized_matrix.h"
#include "server/checkpoint/config.h"
#include "server/checkpoint/layer_tensors.h"

namespace qlinear {

// Thread-safe.
using LayerReader = std::function<QuantizedMatrix(LayerTensors&)>;

// Finds the quantization config, in `model_config` or in a file beside it, and its scheme.
LayerReader ChooseScheme(const std::filesystem::path& folder, const Root& root,
                         const Config& model_config);

// `side_file` is quantize_config.json, which may be absent.
LayerReader GptqScheme(const Config& config, const Config& side_file);
LayerReader AwqScheme(const Config& config);
LayerReader AutoRoundScheme(const Config& config);
LayerReader CompressedTensorsScheme(const Config& config);
LayerReader BlockFp8Scheme(const Config& config);
LayerReader EetqScheme(const Config& config);
LayerReader DeepSpeedScheme(const Config& config);
LayerReader FpxScheme(const Config& config);
LayerReader W4Afp8Scheme(const Config& config);
QuantizedMatrix ReadGptOssMxfp4(LayerTensors& layer);
QuantizedMatrix ReadGgufBlocks(LayerTensors& layer);

// What the readers share.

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
