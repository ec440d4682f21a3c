// Copies a GGUF file, with holes where the server has the weights. llama.cpp wants every tensor at
// its usual offset, so the file keeps its length.
#include <algorithm>
#include <filesystem>

#include "base/arithmetic.h"
#include "base/sample.h"
#include "client/cli/commands.h"
#include "client/cli/replace_file.h"
#include "client/frontends/gguf_catalog.h"
#include "storage/file.h"

namespace qlinear {
namespace {

using Holes = std::vector<const v1::StoredTensor*>;

Holes RemoteTensors(const GgufCatalog& catalog) {
  Holes holes;
  for (const auto& [name, weight] : catalog.weights()) {
    if (weight.placement == Placement::kRemote) holes.push_back(weight.stored);
  }
  std::ranges::sort(holes, {}, &v1::StoredTensor::offset);
  return holes;
}

// Only the parts of a split model go by their names.
Holes ThoseIn(const File& file, Holes holes, const v1::ListLayersResponse& listing) {
  const std::string name = file.path().filename();
  const auto& tensors = listing.tensors();
  if (std::ranges::count(tensors, tensors[0].file(), &v1::StoredTensor::file) < tensors.size())
    std::erase_if(holes, [&](const auto* tensor) { return tensor->file() != name; });
  if (holes.empty()) file.Refuse("the server has no layer from a file of this name");
  for (const v1::StoredTensor* tensor : holes) {
    const auto read = [&](int64_t at, auto to) { file.Read(tensor->offset() + at, to); };
    if (tensor->offset() + tensor->bytes() > file.size() ||
        TakeSample(tensor->bytes(), std::ssize(tensor->sample()), read) != tensor->sample())
      file.Refuse("it is not the server's file: {} differs", Quoted(tensor->name()));
  }
  return holes;
}

void Copy(const File& file, int64_t from, int64_t to, std::ostream& out) {
  constexpr int64_t kStep = 8 * kMiB;
  out.seekp(from);
  for (; from < to; from += kStep) out << file.ReadText(from, std::min(kStep, to - from));
}

}  // namespace

void SlimCommand(const Arguments& arguments) {
  const File file(arguments.input, Root());
  if (file.ReadText(0, std::min<int64_t>(4, file.size())) != "GGUF") file.Refuse("not a GGUF file");
  std::error_code is_absent;
  Require(!std::filesystem::equivalent(arguments.input, arguments.output, is_absent),
          "the slim file would replace the whole one");
  const GgufCatalog catalog(ValueOf(Client(arguments.client).ListTensors(arguments.model)));
  const Holes all = RemoteTensors(catalog);
  const Holes holes = ThoseIn(file, all, catalog.listing());

  int64_t kept = file.size();
  ReplaceFile(arguments.output, [&](std::ostream& out) {
    int64_t done = 0;
    for (const v1::StoredTensor* hole : holes) {
      Copy(file, done, hole->offset(), out);
      out << HoleLabel{static_cast<int>(all.size()), hole->sample()}.ToBytes();
      done = hole->offset() + hole->bytes();
      kept -= hole->bytes();
    }
    // A file does not end in a hole unless something is written there.
    Copy(file, std::min(done, file.size() - 1), file.size(), out);
  });
  fmt::print("{} keeps {:.1f} of {:.1f} MiB. Its holes stay holes with `tar -S` or `rsync -S`.\n",
             Printable(arguments.output), static_cast<double>(kept) / kMiB,
             static_cast<double>(file.size()) / kMiB);
}

}  // namespace qlinear
