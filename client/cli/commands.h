// What the `qlinear` command does. Each function prints its result, and throws `Error`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/error.h"
#include "qlinear/client.h"

namespace qlinear {

// Every command's flags. Each reads only its own.
struct Arguments {
  ClientOptions client;
  std::string model;
  bool json = false;
  std::string filter;

  std::vector<std::string> layers;
  std::string block;
  std::string input;
  std::string tensor;
  std::string output;
  v1::DataType input_dtype = v1::DATA_TYPE_UNSPECIFIED;
  v1::DataType output_dtype = v1::DATA_TYPE_UNSPECIFIED;
  v1::Activation activation = v1::ACTIVATION_UNSPECIFIED;
  v1::ClampKind clamp = v1::CLAMP_KIND_UNSPECIFIED;
  float limit = 0;
  float alpha = 0;
  std::vector<int32_t> expert_ids;
  std::vector<float> expert_weights;
  int64_t first_row = 0;
  int64_t row_count = 0;

  std::vector<std::string> blocks;
  int64_t batch = 1;
  int top_k = 0;
  int concurrency = 1;
  int connections = 1;
  double seconds = 2;

  v1::LoadModelRequest load;
};

void ListLayersCommand(const Arguments& arguments);
void GemvCommand(const Arguments& arguments);
void FeedForwardCommand(const Arguments& arguments);
void DequantizeCommand(const Arguments& arguments);
void VerifyCommand(const Arguments& arguments);
void SlimCommand(const Arguments& arguments);
void BenchCommand(const Arguments& arguments);
void ListModelsCommand(const Arguments& arguments);
void LoadCommand(const Arguments& arguments);
void UnloadCommand(const Arguments& arguments);

// The layers or blocks of a listing that have these names.
template <typename Info>
std::vector<Info> Named(const google::protobuf::RepeatedPtrField<Info>& all,
                        const std::vector<std::string>& names) {
  std::vector<Info> chosen;
  for (const std::string& name : names) {
    const auto found =
        std::find_if(all.begin(), all.end(), [&](const Info& info) { return info.name() == name; });
    if (found == all.end())
      Fail(Code::kNotFound, "`qlinear layers` does not list {}", Quoted(name));
    chosen.push_back(*found);
  }
  return chosen;
}

}  // namespace qlinear
