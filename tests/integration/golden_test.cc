// Checkpoints that the upstream tools packed, against those tools' own results.
#include <map>

#include "base/names.h"
#include "client/cli/tensor_file.h"
#include "storage/safetensors.h"
#include "tests/integration/cluster.h"

namespace qlinear::test {
namespace {

class GoldenTest : public DeviceTest {};
QLINEAR_ON_EACH_DEVICE(GoldenTest);

void CheckLayer(Client& client, const std::string& model, const std::string& layer,
                const fs::path& file) {
  SCOPED_TRACE(fmt::format("{} {}", model, layer));
  const v1::Tensor x = ReadTensorFile(file, layer + ".x");
  for (const v1::Tensor& input : {x, MakeTensor(ValuesOf(x), x.shape(0), v1::DATA_TYPE_F32)}) {
    v1::GemvRequest request = GemvOf(layer, input);
    request.set_model(model);
    EXPECT_LE(RelativeError(Exact(client.Gemv(request).value().outputs(0)),
                            Exact(ReadTensorFile(file, layer + ".y"))),
              2e-5);
  }

  const Values weights = Exact(client.Dequantize(DequantizeOf(layer, model)).value());
  Values kept;
  for (const int32_t row : OpenSafetensors(file, {}).at(layer + ".rows").Read<int32_t>()) {
    std::copy_n(&weights.at(row * x.shape(1)), x.shape(1), std::back_inserter(kept));
  }
  EXPECT_LE(LargestError(kept, Exact(ReadTensorFile(file, layer + ".weight"))), 1e-6);
}

void CheckBlock(Client& client, const std::string& model, const std::string& block) {
  SCOPED_TRACE(model);
  const fs::path file = Checkpoints() / model / "block.safetensors";
  v1::FeedForwardRequest request;
  request.set_model(model);
  request.set_block(block);
  request.set_output_dtype(v1::DATA_TYPE_F32);
  // Its family is unknown.
  if (model == "router_expert_bias") request.set_activation(v1::ACTIVATION_SILU);
  *request.mutable_input() = ReadTensorFile(file, "x");
  if (const Tensors routing = OpenSafetensors(file, {}); routing.contains("expert_ids")) {
    for (const int32_t id : routing.at("expert_ids").Read<int32_t>()) request.add_expert_ids(id);
    for (const float weight : routing.at("expert_weights").Read<float>())
      request.add_expert_weights(weight);
  }
  const v1::Tensor y = client.FeedForward(request).value().output();
  EXPECT_LE(RelativeError(Exact(y), Exact(ReadTensorFile(file, "y"))), 1e-4);
}

void CheckModel(Client& client, const std::string& model) {
  static const std::map<std::string, std::string> kBlocks{
      {kSample, kSampleBlock},
      {"awq_moe_mixtral", "model.layers.0.block_sparse_moe.experts"},
      {"mxfp4_gpt_oss", "model.layers.0.mlp.experts"},
      {"ct_dense_sparsity_config", "model.layers.0.mlp"},
      {"defused_gpt_oss", "model.layers.0.mlp.experts"},
      {"gguf_split_fused_gate_up_exps", "blk.0.experts"},
      {"qwen3_vl_moe_fp8_stacked", "model.language_model.layers.0.mlp.experts"},
      {"router_expert_bias", "model.layers.1.mlp.experts"},
      {"stale_index_single_file", "model.layers.0.mlp"},
      {"step35_experts_under_moe", "model.layers.3.moe.experts"},
      {"vlm_vision_activation", "model.vision_model.encoder.layers.0.mlp"}};
  const fs::path file = Checkpoints() / model / "expected.safetensors";
  for (const auto& [tensor, unused] : OpenSafetensors(file, {})) {
    const auto [layer, suffix] = SplitLast(tensor);
    if (suffix == "x") CheckLayer(client, model, std::string(layer), file);
  }
  if (fs::exists(Checkpoints() / model / "block.safetensors"))
    CheckBlock(client, model, kBlocks.at(model));
}

TEST_P(GoldenTest, EveryLayerAndBlockOfEveryCheckpoint) {
  ASSERT_EQ(CheckpointNames().size(), 50);
  Words flags{"--device", GetParam()};
  for (const std::string& name : CheckpointNames()) {
    flags.insert(flags.end(), {"--model", fmt::format("{}={}", name, ModelOf(name).string())});
  }
  for (const int shards : {1, 2, 3}) {
    SCOPED_TRACE(fmt::format("{} shards", shards));
    const Cluster cluster(shards, flags);
    Client client(cluster.options());
    for (const std::string& name : CheckpointNames()) {
      EXPECT_THAT(client.ListLayers(name).value().device(), testing::StartsWith(GetParam()));
      CheckModel(client, name);
    }
  }
}

}  // namespace
}  // namespace qlinear::test
