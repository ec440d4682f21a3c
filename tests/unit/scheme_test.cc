// Each format's reader against a packer that shares no code with it.
#include "server/checkpoint/checkpoint.h"
#include "tests/support/packers.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

class SchemeTest : public testing::TestWithParam<Packer> {};
INSTANTIATE_TEST_SUITE_P(, SchemeTest, testing::ValuesIn(Packers().begin(), Packers().end()),
                         [](const auto& test) { return std::string(test.param.name); });

QuantizedMatrix ReadOnlyLayer(const fs::path& path) {
  const Checkpoint checkpoint(path, {});
  return checkpoint.Read(checkpoint.layers().at(0));
}

TEST_P(SchemeTest, RandomLayersReadBackExactly) {
  const TempDir folder;
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const PackedLayer packed = GetParam().pack(random);
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, packed.config));
    // A few readers round once, where stored factors become one F32 scale.
    ASSERT_LE(LargestError(WeightsOf(ReadOnlyLayer(packed.Save(folder.path()))), packed.weights),
              2e-7);
  }
}

TEST_P(SchemeTest, AFileThatIsCutShortIsRefused) {
  const TempDir folder;
  Random random(0);
  PackedLayer packed = GetParam().pack(random);
  for (packed.file.pop_back(); !packed.file.empty();
       packed.file.resize(packed.file.size() * 2 / 3)) {
    const fs::path path = packed.Save(folder.path());
    ASSERT_THAT(Catch([&] { ReadOnlyLayer(path); }),
                AllOf(FailsWith(Code::kInvalidArgument, path.string()),
                      FailsWith(Code::kInvalidArgument, "truncated")));
  }
}

}  // namespace
}  // namespace qlinear::test
