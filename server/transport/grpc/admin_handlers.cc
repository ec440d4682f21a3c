// The RPCs that load and unload models.
#include <optional>
#include <utility>

#include "base/log.h"
#include "server/model/loader.h"
#include "server/ops/describe.h"
#include "server/transport/grpc/handlers.h"
#include "server/transport/grpc/unary_handler.h"

namespace qlinear {
namespace {

LoadOptions OptionsFor(Rpc& rpc, const v1::LoadModelRequest& request) {
  const Context& server = rpc.server();
  if (server.model_root.folder().empty()) {
    Fail(Code::kFailedPrecondition, "LoadModel is off, because the server has no --model-root");
  }
  Require(!request.path().empty() && request.path().find('\0') == std::string::npos,
          "expected a path under the model root, found {}", Quoted(request.path()));
  LoadOptions options{.name = request.name(),
                      .path = server.model_root.folder() / request.path(),
                      .layers = request.layers(),
                      .quantize = request.quantize(),
                      .shard = server.shard,
                      .root = server.model_root,
                      // The other cores go on serving.
                      .threads = CeilDiv(3 * UsableCores(), 4),
                      .cancelled = [&] { return rpc.cancelled() || server.stopping(); }};
  if (request.has_keep_dense()) options.keep_dense = request.keep_dense();
  options.root.ExpectInside(options.path);
  return options;
}

// A model that is loaded, and the right to serve it under its name.
class Swap {
 public:
  Swap(const Context& server, const LoadOptions& options)
      : claim_(server.registry, ModelName(options)) {
    const ModelHandle& old = claim_.before();
    if (std::error_code ignored; old != nullptr && options.name.empty() &&
                                 !std::filesystem::equivalent(old->path(), options.path, ignored)) {
      Fail(Code::kFailedPrecondition,
           "the model {:?} is from {}: give that name to replace it, or another to add this one",
           old->name(), old->path());
    }
    const absl::Status status = server.engine.Guard([&] {
      std::unique_ptr<Model> model = LoadModel(options, server.backend);
      model->set_loaded_at(std::chrono::system_clock::now().time_since_epoch() /
                           std::chrono::microseconds(1));
      model_ = server.registry.Adopt(std::move(model));
    });
    if (!status.ok()) Log(Level::kWarning, "load failed", {{"cause", MessageOf(status)}});
    ThrowIfError(status);
  }

  const Model& model() const { return *model_; }
  void Commit() { claim_.Serve(model_); }
  void Undo() {
    claim_.Serve(claim_.before());
    Log(Level::kWarning, "load undone", {{"model", model_->name()}});
  }

 private:
  Registry::Claim claim_;
  ModelHandle model_;
};

v1::LoadModelResponse Load(Rpc& rpc, const v1::LoadModelRequest& request) {
  Swap swap(rpc.server(), OptionsFor(rpc, request));
  swap.Commit();
  v1::LoadModelResponse response;
  DescribeModel(swap.model(), *response.mutable_model());
  return response;
}

// Each message is read once the one before it has had its turn, so no two run at once.
class SwapHandler final : public Handler {
 public:
  using Handler::Handler;

  void OnMessage(grpc::ByteBuffer& message) override {
    // A commit must not wait behind another model's load.
    if (swap_) return Step(message);
    PostMessage(rpc_, rpc_.server().loader, message,
                [this](grpc::ByteBuffer& held) { Step(held); });
  }

  void OnInputEnd() override {
    swap_.reset();  // The name is free by the time the caller hears.
    rpc_.Finish(absl::OkStatus());
  }

  void OnPhaseChange() override { ThrowIfError(rpc_.server().Readiness()); }

 private:
  void Step(grpc::ByteBuffer& message) {
    v1::SwapModelRequest request;
    ParseRequest(message, request);
    Require(swap_ ? request.commit() || request.undo() : request.has_load(),
            "expected a load, and then a commit or an undo");
    if (request.has_load()) swap_.emplace(rpc_.server(), OptionsFor(rpc_, request.load()));
    if (request.commit()) swap_->Commit();
    if (request.undo()) swap_->Undo();
    v1::SwapModelResponse response;
    DescribeModel(swap_->model(), *response.mutable_model());
    rpc_.Write({Encode(response)});
  }

  void OnWritten() override { rpc_.Read(); }

  std::optional<Swap> swap_;
};

v1::UnloadModelResponse Unload(Rpc& rpc, const v1::UnloadModelRequest& request) {
  rpc.server().registry.Remove(request.name());
  Log(Level::kInfo, "unloaded", {{"model", request.name()}});
  return {};
}

}  // namespace

std::unique_ptr<Handler> HandleLoadModel(Rpc& rpc) {
  return AnswerWith(rpc, Load, &rpc.server().loader);
}
std::unique_ptr<Handler> HandleSwapModel(Rpc& rpc) { return std::make_unique<SwapHandler>(rpc); }
std::unique_ptr<Handler> HandleUnloadModel(Rpc& rpc) {
  return AnswerWith(rpc, Unload, &rpc.server().loader);
}

}  // namespace qlinear
