#include "client/cli/tensor_file.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <regex>

#include "client/cli/replace_file.h"
#include "proto/messages.h"
#include "qlinear/tensor.h"
#include "storage/safetensors.h"
#include "storage/unpack.h"

namespace qlinear {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNpyMagic = "\x93NUMPY";

bool IsNpy(const fs::path& path) {
  Require(path.extension() == ".npy" || path.extension() == ".safetensors",
          "{}: expected a name that ends in .npy or .safetensors", path.string());
  return path.extension() == ".npy";
}

v1::Tensor ToMessage(const Tensor& stored, bool column_major) {
  const std::optional<int64_t> count = CheckedProduct(stored.shape, 1);
  if (stored.shape.empty() || count.value_or(0) == 0) stored.Refuse("expected rows of values");
  const int64_t columns = stored.shape.back();
  const int64_t rows = *count / columns;
  FloatArray values;
  if (stored.dtype == "F64") {
    const std::vector<double> wide = stored.Read<double>();
    const std::vector<float> narrow(wide.begin(), wide.end());
    if (CountFinite(narrow) < CountFinite(wide)) stored.Refuse("a value is too large for F32");
    values = FloatArray::From(narrow);
  } else {
    values = stored.ReadAnyFloats();
  }
  if (column_major) values = Transposed(values, columns, rows);
  v1::Tensor tensor;
  Describe(tensor, values.type, rows, columns);
  if (stored.shape.size() > 2)
    tensor.mutable_shape()->Assign(stored.shape.begin(), stored.shape.end());
  tensor.set_data(values.bytes.data(), values.bytes.size());
  return tensor;
}

v1::Tensor ReadNpy(const fs::path& path) {
  const auto file = std::make_shared<const File>(path, Root());
  const std::string start = file->ReadText(0, 12);
  if (!start.starts_with(kNpyMagic)) file->Refuse("not a .npy file");
  const bool is_version_1 = start[6] == 1;
  const int64_t header_at = is_version_1 ? 10 : 12;
  const int64_t length = is_version_1 ? LoadAs<uint16_t>(&start[8]) : LoadAs<uint32_t>(&start[8]);
  if (length > 4 * kKiB) file->Refuse("expected a plain array");
  const std::string header = file->ReadText(header_at, length);
  const auto field = [&](const char* pattern) {
    std::smatch match;
    if (!std::regex_search(header, match, std::regex(pattern))) {
      file->Refuse("expected little-endian float16, float32 or float64, found {}",
                   Quoted(header.substr(0, header.find('}') + 1)));
    }
    return match.str(1);
  };

  const int64_t item_bytes = std::stoi(field(R"('descr':\s*'<f([248])')"));
  Tensor stored{.name = path.stem(),
                .dtype = fmt::format("F{}", 8 * item_bytes),
                .file = file,
                .offset = header_at + length};
  for (const absl::string_view size :
       absl::StrSplit(field(R"('shape':\s*\(([\d, ]*)\))"), ',', absl::SkipWhitespace())) {
    if (!absl::SimpleAtoi(size, &stored.shape.emplace_back()))
      file->Refuse("the shape is malformed");
  }
  stored.bytes = file->size() - stored.offset;
  if (CheckedProduct(stored.shape, item_bytes) != stored.bytes) {
    file->Refuse("{} bytes of data do not make {} {}", stored.bytes, stored.dtype, stored.shape);
  }
  const bool column_major = field(R"('fortran_order':\s*(\w+))") == "True";
  if (column_major && stored.shape.size() > 2) file->Refuse("in Fortran order, expected a matrix");
  return ToMessage(stored, column_major);
}

v1::Tensor ReadSafetensors(const fs::path& path, const std::string& name) {
  const Tensors tensors = OpenSafetensors(path, Root());
  const auto found = name.empty() && tensors.size() == 1 ? tensors.begin() : tensors.find(name);
  if (found != tensors.end()) return ToMessage(found->second, /*column_major=*/false);
  std::vector<std::string> names;
  for (const auto& [other, tensor] : tensors) names.push_back(other);
  Fail(Code::kInvalidArgument, "{}: --tensor must be one of {}", path.string(), names);
}

template <typename Length>
void WriteHeader(std::ostream& out, std::string header, size_t bytes_before) {
  // Both formats want their data aligned, and take spaces and a newline as padding.
  const size_t start = bytes_before + sizeof(Length);
  header.resize(RoundUp(start + header.size() + 1, 64) - start - 1, ' ');
  const auto length = static_cast<Length>(header.size() + 1);
  out.write(reinterpret_cast<const char*>(&length), sizeof(length)) << header << '\n';
}

void WriteNpy(std::ostream& out, const v1::Tensor& tensor) {
  if (tensor.dtype() == v1::DATA_TYPE_BF16) {
    v1::Tensor wide = MakeTensor(ValuesOf(tensor), /*rows=*/1, v1::DATA_TYPE_F32);
    *wide.mutable_shape() = tensor.shape();
    return WriteNpy(out, wide);
  }
  out << kNpyMagic << '\1' << '\0';
  WriteHeader<uint16_t>(
      out,
      fmt::format("{{'descr': '<f{}', 'fortran_order': False, 'shape': ({}), }}",
                  tensor.dtype() == v1::DATA_TYPE_F16 ? 2 : 4, fmt::join(tensor.shape(), ", ")),
      kNpyMagic.size() + 2);
  out << tensor.data();
}

void WriteSafetensors(std::ostream& out, const NamedTensors& tensors) {
  nlohmann::json header;
  size_t end = 0;
  for (const auto& [name, tensor] : tensors) {
    header[name] = {{"dtype", NameOf(FromWire(tensor.dtype()).value())},
                    {"shape", tensor.shape()},
                    {"data_offsets", {end, end + tensor.data().size()}}};
    end += tensor.data().size();
  }
  Require(header.size() == tensors.size(), "two outputs have the same name");
  WriteHeader<uint64_t>(out, header.dump(), 0);
  for (const auto& [name, tensor] : tensors) out << tensor.data();
}

}  // namespace

v1::Tensor ReadTensorFile(const fs::path& path, const std::string& name) {
  return IsNpy(path) ? ReadNpy(path) : ReadSafetensors(path, name);
}

void WriteTensorFile(const fs::path& path, const NamedTensors& tensors) {
  const bool is_npy = IsNpy(path);
  Require(!is_npy || tensors.size() == 1, "{}: {} outputs need a .safetensors file", path.string(),
          tensors.size());
  ReplaceFile(path, [&](std::ostream& out) {
    if (is_npy) return WriteNpy(out, tensors.front().second);
    WriteSafetensors(out, tensors);
  });
}

}  // namespace qlinear
