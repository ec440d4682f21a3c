// One for each method that the server has.
#pragma once

#include <memory>

#include "server/transport/grpc/rpc.h"

namespace qlinear {

std::unique_ptr<Handler> HandleGemv(Rpc& rpc);
std::unique_ptr<Handler> HandleFeedForward(Rpc& rpc);
std::unique_ptr<Handler> HandleCompute(Rpc& rpc);
std::unique_ptr<Handler> HandleAttach(Rpc& rpc);
std::unique_ptr<Handler> HandleDequantize(Rpc& rpc);

std::unique_ptr<Handler> HandleListLayers(Rpc& rpc);
std::unique_ptr<Handler> HandleLoadModel(Rpc& rpc);
std::unique_ptr<Handler> HandleSwapModel(Rpc& rpc);
std::unique_ptr<Handler> HandleUnloadModel(Rpc& rpc);
std::unique_ptr<Handler> HandleListModels(Rpc& rpc);

std::unique_ptr<Handler> HandleServerLive(Rpc& rpc);
std::unique_ptr<Handler> HandleServerReady(Rpc& rpc);
std::unique_ptr<Handler> HandleServerMetadata(Rpc& rpc);
std::unique_ptr<Handler> HandleModelReady(Rpc& rpc);
std::unique_ptr<Handler> HandleModelMetadata(Rpc& rpc);
std::unique_ptr<Handler> HandleModelConfig(Rpc& rpc);
std::unique_ptr<Handler> HandleRepositoryIndex(Rpc& rpc);
std::unique_ptr<Handler> HandleModelInfer(Rpc& rpc);

std::unique_ptr<Handler> HandleHealthCheck(Rpc& rpc);
std::unique_ptr<Handler> HandleHealthWatch(Rpc& rpc);
std::unique_ptr<Handler> HandleReflection(Rpc& rpc);

}  // namespace qlinear
