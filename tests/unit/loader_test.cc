#include "server/model/loader.h"

#include <fstream>

#include "kernels/format/quantizer.h"
#include "server/checkpoint/checkpoint.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/gguf_writer.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

using Names = std::vector<std::string>;

class LoaderTest : public testing::Test {
 protected:
  QuantizedMatrix AddDense(const std::string& layer, int64_t rows, int64_t columns) {
    QuantizedMatrix matrix =
        random_.Matrix({.element = Element::kBF16, .rows = rows, .columns = columns});
    writer_.AddDense(layer, matrix);
    return matrix;
  }

  void AddMlp(const std::string& prefix, const Names& ups, const std::string& down,
              int64_t up_rows = 8) {
    for (const std::string& up : ups) AddDense(fmt::format("{}.{}", prefix, up), up_rows, 4);
    AddDense(fmt::format("{}.{}", prefix, down), 4, 8);
  }

  std::unique_ptr<Model> Load(std::string_view config, LoadOptions options = {}) const {
    options.path = writer_.Save(folder_.path(), config);
    return InspectModel(options, TileOrder::kTensorCore);
  }

  // Of the checkpoint that was saved last.
  Values Read(const std::string& name) const {
    const Checkpoint checkpoint(folder_.path(), {});
    const auto layer = std::ranges::find(checkpoint.layers(), name, &StoredLayer::name);
    return layer == checkpoint.layers().end() ? Values() : WeightsOf(checkpoint.Read(*layer));
  }

  static Names LayersOf(const Model& model) {
    Names names;
    for (const Layer& layer : model.layers()) names.push_back(layer.name);
    return names;
  }

  static Names BlocksOf(const Model& model) {
    Names names;
    for (const Block& block : model.blocks()) {
      names.push_back(fmt::format("{} {} {}", block.name, block.mlps.size(), block.FormulaName()));
    }
    return names;
  }

  static constexpr const char* kLlama = R"({"model_type": "llama"})";

  TempDir folder_;
  Random random_{1};
  CheckpointWriter writer_;
};

TEST_F(LoaderTest, OnlyLinearLayersAreServedInNaturalOrder) {
  for (const char* name : {"l.10.q", "l.2.q", "l.2.k", "embed_positions"}) AddDense(name, 4, 4);
  writer_.Add("l.2.norm.weight", "F32", {4}, std::vector(4, 1.0F));
  EXPECT_THAT(LayersOf(*Load(kLlama)), ElementsAre("l.2.k", "l.2.q", "l.10.q"));
  EXPECT_THAT(LayersOf(*Load(kLlama, {.layers = R"(\.q$)"})), ElementsAre("l.2.q", "l.10.q"));
  EXPECT_THAT(Catch([&] { Load(kLlama, {.layers = "experts"}); }),
              FailsWith(Code::kInvalidArgument, "matches"));
}

TEST_F(LoaderTest, AFileThatChangesDuringTheLoadFailsIt) {
  for (const char* name : {"a", "b"}) AddDense(name, 4, 4);
  for (const char* name : {"model.safetensors", "config.json"}) {
    const auto rewrite = [file = folder_ / name] {
      std::ofstream(file, std::ios::in) << ReadFile(file);
      fs::last_write_time(file, fs::last_write_time(file) + std::chrono::seconds(1));
      return false;
    };
    EXPECT_THAT(Catch([&] { Load(kLlama, {.threads = 1, .cancelled = rewrite}); }).message(),
                AllOf(HasSubstr(name), HasSubstr("changed")));
  }
}

// Such a layer is read a few rows at a time.
TEST_F(LoaderTest, TheLastWeightOfADenseLayerCounts) {
  QuantizedMatrix matrix = AddDense("head", 100, 8);
  const auto load_with_last = [&](float value) {
    Narrow({&value, 1}, FloatType::kBF16, &matrix.codes[matrix.codes.size() - 2]);
    writer_.AddDense("head", matrix);
    return Load("{}")->fingerprint();
  };
  EXPECT_EQ(load_with_last(1), load_with_last(1));
  EXPECT_NE(load_with_last(1), load_with_last(2));
  EXPECT_THAT(Catch([&] { load_with_last(NAN); }), FailsWith(Code::kInvalidArgument, "NaN"));
}

TEST_F(LoaderTest, ASquareConv1DIsTransposed) {
  const Values stored = WeightsOf(AddDense("h.0.attn.c_proj", 6, 6));
  Load(R"({"model_type": "gpt2"})");
  EXPECT_EQ(Read("h.0.attn.c_proj"), Transpose(stored, 6));
  Load(R"({"model_type": "gpt_bigcode"})");
  EXPECT_EQ(Read("h.0.attn.c_proj"), stored);
  EXPECT_THAT(Catch([&] { Load("{}"); }),
              FailsWith(Code::kInvalidArgument, "[out, in] or [in, out]"));
}

TEST_F(LoaderTest, ShapesTellWhetherAnUnknownFamilyHasConv1D) {
  const Values square = WeightsOf(AddDense("h.0.attn.c_proj", 4, 4));
  writer_.Add("h.0.attn.c_proj.bias", "F32", {4}, random_.Normal(4));
  const char* config = R"({"model_type": "novel"})";
  EXPECT_THAT(Catch([&] { Load(config); }), FailsWith(Code::kInvalidArgument, "[in, out]"));
  writer_.Add("h.0.attn.c_attn.bias", "F32", {12}, random_.Normal(12));
  AddDense("h.0.attn.c_attn", 4, 12);
  Load(config);
  EXPECT_EQ(Read("h.0.attn.c_proj"), Transpose(square, 4));
  AddDense("h.0.attn.c_attn", 12, 4);
  Load(config);
  EXPECT_EQ(Read("h.0.attn.c_proj"), square);
}

TEST_F(LoaderTest, ASquareStackOfAnUnknownFamilyIsRefused) {
  for (const char* name : {"gate_proj", "up_proj", "down_proj"})
    writer_.Add(fmt::format("mlp.experts.{}", name), "F32", {2, 4, 4}, random_.Normal(32));
  EXPECT_THAT(Catch([&] { Load(R"({"model_type": "novel", "hidden_size": 4})"); }),
              FailsWith(Code::kInvalidArgument, "[in, out]"));
}

TEST_F(LoaderTest, EachTensorIsAccountedFor) {
  for (const char* name : {"a", "b", "embed_positions", "mlp.gate"}) AddDense(name, 4, 4);
  for (const char* name : {"norm.weight", "a.input_scale", "mlp.gate.odd", "a.adapter.factors"})
    writer_.Add(name, "F32", {4}, random_.Normal(4));
  writer_.Add("mixer.kernel", "F32", {2, 4, 4}, random_.Normal(32));
  const Inventory tensors = Load(kLlama, {.layers = "a"})->inventory();
  EXPECT_THAT(tensors.served, ElementsAre("a.weight", "mlp.gate.weight"));
  EXPECT_THAT(tensors.left_out, ElementsAre("b.weight"));
  EXPECT_THAT(tensors.not_linear,
              ElementsAre("a.input_scale", "embed_positions.weight", "norm.weight"));
  EXPECT_THAT(tensors.unknown, ElementsAre("a.adapter.factors", "mixer.kernel", "mlp.gate.odd"));
}

TEST_F(LoaderTest, TheSchemeIsFoundWhereverItIsNested) {
  const QuantizedMatrix matrix = random_.Matrix({.rows = 8, .columns = 64, .group_columns = 32});
  writer_.AddGptq("up", matrix);
  Load(fmt::format(R"({{"thinker_config": {{"llm_config": {}}}}})", GptqConfig(4, 32)));
  EXPECT_EQ(Read("up"), WeightsOf(matrix));
}

TEST_F(LoaderTest, TheWriterTellsHowGptOssWasTakenApart) {
  AddMlp("mlp.experts.0", {"gate_proj", "up_proj"}, "down_proj");
  const auto gatings = [&](std::string_view keys) {
    const auto model = Load(fmt::format(
        R"({{"model_type": "gpt_oss", "quantization_config": {{"bits": 4, {}}}}})", keys));
    std::vector<Gating> all;
    for (const Block& block : model->blocks()) all.push_back(block.gating);
    return all;
  };
  EXPECT_THAT(gatings(R"("meta": {"quantizer": ["gptqmodel:7.3.4"]})"),
              ElementsAre(Gating::kInterleaved));
  EXPECT_THAT(gatings(R"("provider": "auto-round")"), ElementsAre(Gating::kHalves));
  EXPECT_THAT(gatings(R"("sym": true)"), IsEmpty());
}

TEST_F(LoaderTest, ATiedHeadComesFromTheEmbedding) {
  const Values embedding = WeightsOf(AddDense("model.embed_tokens", 10, 4));
  AddDense("model.q", 4, 4);
  EXPECT_THAT(LayersOf(*Load(R"({"tie_word_embeddings": false})")), ElementsAre("model.q"));
  Load(kLlama);
  EXPECT_EQ(Read("lm_head"), embedding);
  const Values head = WeightsOf(AddDense("lm_head", 10, 4));
  Load(kLlama);
  EXPECT_EQ(Read("lm_head"), head);
}

TEST_F(LoaderTest, DenseStacksOfExpertsComeEitherWayRound) {
  const std::vector<float> values = random_.Normal(96);
  const Values second(values.begin() + 48, values.end());
  writer_.Add("mlp.experts.gate_up_proj", "F32", {2, 12, 4}, values);
  writer_.Add("mlp.experts.down_proj", "F32", {2, 4, 6}, random_.Normal(48));
  EXPECT_THAT(BlocksOf(*Load(R"({"model_type": "qwen3_moe"})")), ElementsAre("mlp.experts 2 silu"));
  EXPECT_EQ(Read("mlp.experts.1.gate_up_proj"), second);

  writer_.Add("mlp.experts.gate_up_proj", "F32", {2, 4, 12}, values);
  writer_.Add("mlp.experts.down_proj", "F32", {2, 6, 4}, random_.Normal(48));
  EXPECT_THAT(BlocksOf(*Load(R"({"model_type": "gpt_oss", "hidden_act": "silu"})")),
              ElementsAre("mlp.experts 2 clamped_swiglu"));
  EXPECT_EQ(Read("mlp.experts.1.gate_up_proj"), Transpose(second, 4));
}

TEST_F(LoaderTest, GgufStacksBecomeExperts) {
  std::vector<GgufTensor> tensors;
  for (const char* name : {"gate", "up", "down"}) {
    tensors.push_back({fmt::format("blk.0.ffn_{}_exps.weight", name),
                       GgufType::kQ40,
                       {3, 32, 32},
                       RandomGgufBlocks(random_, GgufType::kQ40, 3072)});
  }
  WriteFile(folder_ / "model.gguf", GgufFile("qwen3moe", tensors));
  EXPECT_THAT(BlocksOf(*InspectModel({.path = folder_.path()}, TileOrder::kSimd)),
              ElementsAre("blk.0.experts 3 silu"));
  const Values all = DecodeGgufBlocks(GgufType::kQ40, tensors.back().data);
  EXPECT_EQ(Read("blk.0.experts.2.ffn_down"), Values(all.begin() + 2048, all.end()));
}

TEST_F(LoaderTest, BlocksAreFoundInEachStyle) {
  const Names gated{"gate_proj", "up_proj"};
  AddMlp("a.mlp", gated, "down_proj");
  for (const std::string expert : {"0", "1"}) {
    AddMlp("b.block_sparse_moe.experts." + expert, {"w1", "w3"}, "w2");
    AddMlp("c.mlp.experts." + expert, gated, "down_proj");
  }
  AddDense("c.mlp.gate", 2, 4);
  AddMlp("c.mlp.shared_experts", gated, "down_proj");
  AddMlp("d.mlp", {"gate_up_proj"}, "down_proj", 16);
  AddMlp("e.mlp", {"fc1"}, "fc2");
  EXPECT_THAT(BlocksOf(*Load(R"({"model_type": "gemma2"})")),
              ElementsAre("a.mlp 1 gelu_tanh", "b.block_sparse_moe.experts 2 gelu_tanh",
                          "c.mlp.experts 2 gelu_tanh", "c.mlp.shared_experts 1 gelu_tanh",
                          "d.mlp 1 gelu_tanh", "e.mlp 1 gelu_tanh"));
}

TEST_F(LoaderTest, AnUnknownTypeLeavesTheFormulaToTheCaller) {
  AddMlp("a", {"gate_proj", "up_proj"}, "down_proj");
  AddMlp("fused", {"gate_up_proj"}, "down_proj", 16);
  EXPECT_THAT(BlocksOf(*Load(R"({"model_type": "novel", "hidden_act": "silu"})")),
              ElementsAre("a 1 ", "fused 1 "));
}

TEST_F(LoaderTest, ABlockThatWouldBeWrongIsNotOffered) {
  for (const char* prefix : {"scaled", "normed", "partly", "gap.experts.0", "gap.experts.2"}) {
    AddMlp(prefix, {"gate_proj", "up_proj"}, "down_proj");
  }
  writer_.Add("scaled.act.scales", "F32", {8}, std::vector(8, 2.0F));
  writer_.Add("normed.ffn_sub_norm.weight", "F32", {8}, std::vector(8, 2.0F));
  EXPECT_THAT(BlocksOf(*Load(kLlama, {.layers = "^(?!partly.gate)"})), IsEmpty());
}

TEST_F(LoaderTest, QuantizingLeavesRoutersAndHeadsDense) {
  for (const char* name : {"head", "mlp.gate", "mlp.gate_proj", "router.proj"})
    AddDense(name, 16, 256);
  const auto formats = [&](const LoadOptions& options) {
    Names names;
    const auto model = Load(kLlama, options);
    for (const Layer& layer : model->layers()) names.push_back(layer.format);
    return names;
  };
  EXPECT_THAT(formats({.quantize = "int4-g64"}), ElementsAre("bf16", "bf16", "int4_g64", "bf16"));
  EXPECT_THAT(formats({.quantize = "int4-g64", .keep_dense = ""}), testing::Each("int4_g64"));
  EXPECT_THAT(Catch([&] { formats({.quantize = "int7"}); }),
              FailsWith(Code::kInvalidArgument, "int7"));
}

// The bounds are a little above what rounding to nearest gives on normal weights.
TEST_F(LoaderTest, EachSchemeReportsItsTrueError) {
  QuantizedMatrix dense = AddDense("layer", 33, 1000);
  std::fill_n(dense.codes.begin(), 2 * dense.columns, 0);
  for (const auto& [name, bound] :
       std::initializer_list<std::pair<const char*, double>>{{"int4", 0.15},
                                                             {"int4-g128", 0.12},
                                                             {"int4-g64-asym", 0.1},
                                                             {"int8", 0.009},
                                                             {"int8-g64", 0.007},
                                                             {"int8-g128-asym", 0.007},
                                                             {"fp6", 0.06},
                                                             {"fp5", 0.07},
                                                             {"fp8", 0.03},
                                                             {"w4afp8", 0.15}}) {
    const Quantized result = Quantize(dense, QuantizeScheme::Parse(name));
    const double error = RelativeError(WeightsOf(result.matrix), WeightsOf(dense));
    EXPECT_LT(error, bound) << name;
    EXPECT_NEAR(result.relative_error, error, error * 1e-3) << name;
  }
}

TEST_F(LoaderTest, TheHuggingFaceCacheIsFollowed) {
  const fs::path repository = folder_ / "models--owner--tiny";
  fs::create_directories(repository / "snapshots/abc");
  fs::create_directories(repository / "blobs");
  for (const fs::path& file : fs::directory_iterator(ModelOf("gptq_dynamic_sharded"))) {
    const std::string hash = std::to_string(fs::hash_value(file));
    fs::copy(file, repository / "blobs" / hash);
    fs::create_symlink("../../blobs/" + hash, repository / "snapshots/abc" / file.filename());
  }
  WriteFile(repository / "refs/main", "abc");
  for (const fs::path& path : {repository, repository / "snapshots/abc"}) {
    const auto model = InspectModel({.path = path, .root = Root(folder_.path())}, TileOrder::kSimd);
    EXPECT_EQ(model->name(), "tiny");
    EXPECT_EQ(model->layers().size(), 4);
  }
}

TEST_F(LoaderTest, AConfigAsEditorsSaveItMeansTheSame) {
  const QuantizedMatrix matrix = random_.Matrix({.rows = 8, .columns = 64, .group_columns = 32});
  writer_.AddGptq("up", matrix);
  Load("\xEF\xBB\xBF\r\n" + GptqConfig(4, 32) + "\r\n\r\n");
  EXPECT_EQ(Read("up"), WeightsOf(matrix));
}

}  // namespace
}  // namespace qlinear::test
