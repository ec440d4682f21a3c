#pragma once

#include "tests/integration/harness.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/random.h"

namespace qlinear::test {

// A root with two versions of a model that has the sample's up projection.
class ModelRoot {
 public:
  ModelRoot() {
    for (const int version : {0, 1}) {
      CheckpointWriter writer;
      writer.AddGptq(kUp,
                     Random(version).Matrix({.rows = 384, .columns = 256, .group_columns = 128}));
      writer.Save(path() / fmt::format("v{}", version), GptqConfig(4, 128));
    }
  }
  fs::path path() const { return folder_ / "root"; }

 private:
  TempDir folder_;
};

inline std::string ResultOf(Client& client) {
  return client.Gemv(SampleGemv(4)).value().outputs(0).data();
}

}  // namespace qlinear::test
