#include "server/checkpoint/weight_files.h"

#include "tests/support/checkpoint_writer.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

class WeightFilesTest : public testing::Test {
 protected:
  void Write(const char* file, const char* tensor) const {
    CheckpointWriter writer;
    writer.Add(tensor, "F32", {1}, std::vector{1.0F});
    WriteFile(folder_ / file, writer.Serialize());
  }

  void WriteIndex() const {
    WriteFile(folder_ / kIndex,
              R"({"weight_map": {"a": "1.safetensors", "absent": "1.safetensors", )"
              R"("b": "2.safetensors"}})");
  }

  // The names of the tensors, or the refusal.
  std::string Open(const char* name = "") const {
    std::string names;
    const absl::Status status = Catch([&] {
      for (const auto& [tensor, unused] : OpenWeightFiles(folder_ / name, {}).tensors)
        names += tensor;
    });
    return status.ok() ? names : std::string(status.message());
  }

  static constexpr const char* kIndex = "model.safetensors.index.json";
  TempDir folder_;
};

TEST_F(WeightFilesTest, AnIndexMayListWhatIsAbsent) {
  WriteIndex();
  Write("1.safetensors", "a");
  EXPECT_THAT(Open(), HasSubstr("2.safetensors: No such file"));
  Write("2.safetensors", "b");
  EXPECT_EQ(Open(), "ab");
}

TEST_F(WeightFilesTest, TwoSetsAreRefusedUntilOneIsNamed) {
  WriteIndex();
  Write("model.safetensors", "c");
  EXPECT_EQ(Open(), "c");
  Write("1.safetensors", "a");
  Write("2.safetensors", "b");
  EXPECT_THAT(Open(), AllOf(HasSubstr("two sets"), HasSubstr(kIndex)));
  EXPECT_EQ(Open(kIndex), "ab");
  EXPECT_EQ(Open("model.safetensors"), "c");
}

TEST_F(WeightFilesTest, AnotherFileIsNamedAndItsTwinsAreRefused) {
  Write("model.safetensors", "a");
  Write("extra.safetensors", "b");
  EXPECT_THAT(OpenWeightFiles(folder_.path(), {}).unread,
              ElementsAre(folder_ / "extra.safetensors"));
  Write("model.fp16.safetensors", "a");
  EXPECT_THAT(Open(), HasSubstr("model.fp16.safetensors"));
  WriteFile(folder_ / "model.gguf", "GGUF");
  EXPECT_THAT(Open(), HasSubstr("model.gguf"));
}

TEST_F(WeightFilesTest, AnAdapterIsRefusedWithTheWayToItsBase) {
  Write("adapter_model.safetensors", "lora");
  EXPECT_THAT(Open(), HasSubstr("adapters are not applied"));
  Write("model.safetensors", "a");
  EXPECT_THAT(Open(), HasSubstr("name " + (folder_ / "model.safetensors").string()));
  EXPECT_EQ(Open("model.safetensors"), "a");
}

}  // namespace
}  // namespace qlinear::test
