#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "storage/tensor.h"

namespace qlinear {

// The tensors of one layer, by the last part of their names. It notes which ones a reader took: one
// that nobody took might change what the weights mean, so the layer is then refused.
class LayerTensors {
 public:
  LayerTensors(std::string name, Tensors by_suffix)
      : name_(std::move(name)), tensors_(std::move(by_suffix)) {}

  const std::string& name() const { return name_; }
  const Tensors& all() const { return tensors_; }
  int64_t stored_bytes() const;

  bool Has(std::string_view suffix) const { return tensors_.contains(suffix); }
  const Tensor& Take(std::string_view suffix);
  // Null if there is none.
  const Tensor* TakeOptional(std::string_view suffix);
  void ExpectAllTaken() const;

  // Whether this is a float `weight` with, at most, a bias.
  bool IsDense() const;
  // Expert `index` of `count`, where each tensor is a stack of them.
  LayerTensors Expert(std::string name, int64_t index, int64_t count) const;

  template <typename... Args>
  [[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) const {
    tensors_.begin()->second.file->Refuse("layer {:?}: {}", name_,
                                          fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  std::string name_;
  Tensors tensors_;
  std::vector<std::string> taken_;
};

}  // namespace qlinear
