#include "server/model/loader.h"

#include <absl/cleanup/cleanup.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <condition_variable>
#include <optional>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "base/log.h"
#include "base/mutex.h"
#include "base/thread_pool.h"
#include "kernels/format/quantizer.h"
#include "server/checkpoint/checkpoint.h"
#include "server/checkpoint/pattern.h"
#include "server/model/block_finder.h"
#include "server/model/fingerprint.h"
#include "server/model/sharding.h"

namespace qlinear {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

// Names become metric labels and parts of other names, so they stay plain.
bool IsNameCharacter(unsigned char c) {
  return std::isalnum(c) != 0 || c == '.' || c == '_' || c == '-';
}

std::string NameFromPath(const fs::path& given) {
  const fs::path path = (fs::absolute(given) / "").lexically_normal().parent_path();
  std::string name = fs::is_directory(path) ? path.filename() : path.stem();
  // In the Hugging Face cache: models--<owner>--<name>/snapshots/<revision>.
  for (const std::string part : path) {
    if (part.starts_with("models--")) name = part.substr(part.rfind("--") + 2);
  }
  std::ranges::replace_if(name, std::not_fn(IsNameCharacter), '_');
  return name;
}

// Counts a load's bytes: it holds back new layers while too many are being unpacked, and logs how
// far it has come.
class Progress {
 public:
  Progress(std::string model, int64_t total) : model_(std::move(model)), total_(total) {}

  template <typename Work>
  void Run(int64_t stored_bytes, int64_t working_bytes, Work work) {
    Begin(working_bytes);
    const absl::Cleanup at_exit = [&] { End(stored_bytes, working_bytes); };
    work();
  }

 private:
  static constexpr int64_t kMaxBytesInProgress = 768 * kMiB;

  void Begin(int64_t bytes) {
    Lock lock(mutex_);
    while (in_progress_ > 0 && in_progress_ + bytes > kMaxBytesInProgress)
      room_.wait(lock.native());
    in_progress_ += bytes;
  }

  void End(int64_t stored_bytes, int64_t working_bytes) {
    const Lock lock(mutex_);
    in_progress_ -= working_bytes;
    done_ += stored_bytes;
    room_.notify_all();
    if (Clock::now() - last_report_ < 2s) return;
    last_report_ = Clock::now();
    Log(Level::kInfo, "loading",
        {{"model", model_}, {"read_mib", done_ / kMiB}, {"of_mib", total_ / kMiB}});
  }

  std::string model_;
  int64_t total_;
  Mutex mutex_;
  std::condition_variable room_;
  int64_t in_progress_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t done_ ABSL_GUARDED_BY(mutex_) = 0;
  Time last_report_ = Clock::now();
};

class Loader {
 public:
  explicit Loader(const LoadOptions& options)
      : options_(options),
        name_(ModelName(options)),
        scheme_(options.quantize.empty() ? std::nullopt
                                         : std::optional(QuantizeScheme::Parse(options.quantize))),
        keep_dense_(options.keep_dense, "keep-dense"),
        checkpoint_(options.path, options.root.NotingIn(journal_)) {
    const Pattern wanted(options.layers, "layers");
    for (const StoredLayer& layer : checkpoint_.layers()) {
      if (!IsValidUtf8(layer.name())) layer.tensors.Refuse("its name is not UTF-8");
      if (wanted.IsFoundIn(layer.name())) selected_.push_back(&layer);
    }
    Require(!checkpoint_.layers().empty(), "{}: it holds no linear layer", options.path.string());
    Require(!selected_.empty(), "{}: none of its {} layers, such as {}, matches {}",
            options.path.string(), checkpoint_.layers().size(),
            Quoted(checkpoint_.layers().back().name()), Quoted(options.layers));
    fingerprints_.resize(selected_.size());
    if (scheme_ &&
        std::ranges::none_of(selected_, [&](auto* layer) { return SchemeFor(*layer); })) {
      Log(Level::kWarning, "nothing to quantize",
          {{"model", name_}, {"cause", "each layer is quantized already, or is to be kept dense"}});
    }
  }

  // Within a few percent, but for GGUF's grid types, which grow by up to two thirds.
  int64_t EstimateBytes() const {
    int64_t bytes = 0;
    for (const StoredLayer* layer : selected_) {
      if (const QuantizeScheme* scheme = SchemeFor(*layer)) {
        const Tensor& weight = layer->tensors.all().at("weight");
        bytes += CheckedProduct(weight.shape, 1).value_or(0) / 8 * InfoOf(scheme->element).bits;
      } else {
        bytes += layer->tensors.stored_bytes();
      }
    }
    return bytes / options_.shard.count;
  }

  template <typename Upload>
  std::unique_ptr<Model> Load(TileOrder order, Upload upload) {
    const std::vector<Slice> slices =
        options_.shard.count > 1 ? PlanSlices() : std::vector<Slice>();
    std::vector<Layer> layers(selected_.size());
    ForEachLayer([&](int64_t i) {
      Layer& layer = layers[i] = {selected_[i]->name(), slices.empty() ? Slice() : slices[i]};
      if (layer.slice.rows.empty()) return;
      if (IsStreamed(*selected_[i])) return Stream(i, order, upload, layer);
      Quantized read{Read(i)};
      // Before cutting, so that the weights are those of the whole layer.
      if (const QuantizeScheme* scheme = SchemeFor(*selected_[i]))
        read = Quantize(read.matrix, *scheme);
      layer.format = read.matrix.FormatName();
      layer.quantization_error = read.relative_error;
      if (slices.empty()) {
        layer.slice = AllOf(read.matrix);
      } else {
        read.matrix = TakeSlice(read.matrix, layer.slice);
      }
      layer.weights = upload(Tile(read.matrix, order));
    });
    std::unique_ptr<Model> model = Assemble(std::move(layers));
    model->set_inventory(TakeInventory(checkpoint_, selected_));
    model->set_tensors(SampleTensors(checkpoint_, selected_, options_.threads));
    journal_.ExpectUnchanged();
    return model;
  }

 private:
  static Slice AllOf(const QuantizedMatrix& matrix) {
    return {static_cast<int>(matrix.rows), static_cast<int>(matrix.columns)};
  }

  void ForEachLayer(const std::function<void(int64_t)>& work) const {
    int64_t total = 0;
    for (const StoredLayer* layer : selected_) total += layer->tensors.stored_bytes();
    Progress progress(name_, total);
    const absl::Status status = Catch([&] {
      ThreadPool(options_.threads - 1).ParallelFor(std::ssize(selected_), [&](int64_t i) {
        progress.Run(selected_[i]->tensors.stored_bytes(), WorkingBytes(*selected_[i]), [&] {
          if (options_.cancelled()) Fail(Code::kCancelled, "the load of {} was cancelled", name_);
          work(i);
        });
      });
    });
    // It is also the better explanation of a layer that makes no sense.
    if (status.ok() || absl::IsInvalidArgument(status)) journal_.ExpectUnchanged();
    ThrowIfError(status);
  }

  // An output head can be gigabytes. Unless it is cut or quantized, it need never be held whole.
  bool IsStreamed(const StoredLayer& layer) const {
    return layer.tensors.IsDense() && layer.orientation == Orientation::kOutIn &&
           options_.shard.count == 1 && SchemeFor(layer) == nullptr;
  }

  // About what the host holds of a layer while it loads: as stored, and with a byte for each code.
  int64_t WorkingBytes(const StoredLayer& layer) const {
    const int64_t stored = layer.tensors.stored_bytes();
    if (IsStreamed(layer)) return 0;
    return layer.tensors.IsDense() ? stored + stored / 2 : 3 * stored;
  }

  void Stream(int64_t index, TileOrder order, const auto& upload, Layer& layer) {
    const Tensor& weight = selected_[index]->tensors.all().at("weight");
    const QuantizedMatrix outline = Checkpoint::ReadOutline(*selected_[index]);
    Fingerprint print = Fingerprint().Add(layer.name).Add(outline);
    Bytes codes;
    layer.format = outline.FormatName();
    layer.slice = AllOf(outline);
    layer.weights = upload(Tile(outline, order, [&](int64_t first_row, int64_t rows) {
      codes = weight.Rows(first_row, rows).ReadFloats().bytes;
      print.Add(codes);
      return std::span<const uint8_t>(codes);
    }));
    fingerprints_[index] = print.value();
  }

  QuantizedMatrix Read(int64_t index) {
    const StoredLayer& stored = *selected_[index];
    QuantizedMatrix matrix = checkpoint_.Read(stored);
    fingerprints_[index] = Fingerprint()
                               .Add(stored.name())
                               .Add(SchemeFor(stored) ? options_.quantize : "")
                               .Add(matrix)
                               .value();
    return matrix;
  }

  // A shard goes through every layer once, because the fingerprint covers them all, and because a
  // down projection decides which rows of the layers before it are needed.
  std::vector<Slice> PlanSlices() {
    std::vector<Layer> outlines(selected_.size());
    std::vector<Grain> grains(selected_.size());
    ForEachLayer([&](int64_t i) {
      QuantizedMatrix matrix = Read(i);
      outlines[i] = {selected_[i]->name(), AllOf(matrix)};
      grains[i] = {matrix.group_rows, matrix.group_columns, std::move(matrix.group_of_column),
                   bool{matrix.multipliers}};
      const QuantizeScheme* scheme = SchemeFor(*selected_[i]);
      if (scheme != nullptr && scheme->group_size > 0) grains[i].group_columns = scheme->group_size;
    });
    return CutModel(*Assemble(std::move(outlines)), grains, options_.shard);
  }

  std::unique_ptr<Model> Assemble(std::vector<Layer> layers) const {
    auto model = std::make_unique<Model>(name_, options_.path, std::move(layers), options_.shard);
    model->SetBlocks(FindBlocks(*model, checkpoint_));
    Fingerprint whole;
    whole.Add(fmt::format("{} {}", options_.shard.count, fmt::join(fingerprints_, " ")));
    for (const Block& block : model->blocks()) {
      const GateFormula formula = block.formula.value_or(GateFormula());
      whole.Add(fmt::format("{} {} {} {} {} {}", block.name, block.FormulaName(),
                            fmt::underlying(block.gating), fmt::underlying(formula.clamp.kind),
                            formula.clamp.limit, formula.clamp.alpha));
    }
    model->set_fingerprint(whole.value());
    return model;
  }

  const QuantizeScheme* SchemeFor(const StoredLayer& layer) const {
    if (!scheme_ || !layer.tensors.IsDense()) return nullptr;
    const bool kept = !options_.keep_dense.empty() && keep_dense_.IsFoundIn(layer.name());
    return kept ? nullptr : &*scheme_;
  }

  const LoadOptions& options_;
  std::string name_;
  std::optional<QuantizeScheme> scheme_;
  Pattern keep_dense_;
  Journal journal_;
  Checkpoint checkpoint_;
  std::vector<const StoredLayer*> selected_;
  std::vector<uint64_t> fingerprints_;  // Of those.
};

void WarnOf(const char* event, const std::string& model, std::span<const std::string> names) {
  constexpr size_t kNamesInALine = 32;
  for (size_t first = 0; first < names.size(); first += kNamesInALine) {
    const std::span some = names.subspan(first, std::min(kNamesInALine, names.size() - first));
    Log(Level::kWarning, event,
        {{"model", model}, {"names", fmt::to_string(fmt::join(some, " "))}});
  }
}

}  // namespace

std::string ModelName(const LoadOptions& options) {
  constexpr size_t kLongest = 128;
  const std::string name =
      options.name.empty() ? NameFromPath(options.path).substr(0, kLongest) : options.name;
  Require(!name.empty() && name.size() <= kLongest && std::ranges::all_of(name, IsNameCharacter),
          "a model's name is 1 to {} letters, digits, '.', '_' and '-', found {}", kLongest,
          Quoted(name));
  return name;
}

std::unique_ptr<Model> LoadModel(const LoadOptions& options, Backend& backend) {
  const Time start = Clock::now();
  Loader loader(options);
  const MemoryUse memory = backend.memory();
  if (const int64_t needed = loader.EstimateBytes(); needed > memory.total - memory.used) {
    Fail(Code::kResourceExhausted, "{} needs about {} bytes on {}, and {} are free",
         options.path.string(), needed, backend.device(), memory.total - memory.used);
  }
  auto model = loader.Load(backend.tile_order(),
                           [&](const TiledMatrix& matrix) { return backend.Upload(matrix); });
  WarnOf("tensors are unknown, and not served", model->name(), model->inventory().unknown);
  WarnOf("files are not read", model->name(), model->inventory().unread_files);
  Log(Level::kInfo, "loaded",
      {{"model", model->name()},
       {"layers", std::ssize(model->layers())},
       {"blocks", std::ssize(model->blocks())},
       {"bytes", model->bytes()},
       {"milliseconds", (Clock::now() - start) / 1ms}});
  return model;
}

std::unique_ptr<Model> InspectModel(const LoadOptions& options, TileOrder order) {
  return Loader(options).Load(order, [](const TiledMatrix& matrix) {
    matrix.write([](std::span<const uint8_t> /*part*/) {});
    return std::make_unique<Weights>(matrix.layout);
  });
}

}  // namespace qlinear
