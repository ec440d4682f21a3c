#include "tests/bench/llama_cpu.h"

#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <memory>
#include <vector>

#include "tests/support/random.h"

namespace qlinear::bench {
namespace {

ggml_type TypeNamed(const std::string& name) {
  int type = 0;
  while (ggml_type_name(static_cast<ggml_type>(type)) != name) ++type;
  return static_cast<ggml_type>(type);
}

ggml_context_ptr NewContext() {
  return ggml_context_ptr(ggml_init({.mem_size = size_t{64} << 20, .no_alloc = true}));
}

// Its rows repeat, because quantizing them all would take minutes.
void FillAtRandom(ggml_tensor* tensor) {
  const std::vector<float> values = test::Random(1).Normal(tensor->ne[0]);
  std::vector<uint8_t> row(tensor->nb[1]);
  ggml_quantize_chunk(tensor->type, values.data(), row.data(), 0, 1, tensor->ne[0], nullptr);
  std::vector<uint8_t> bytes;
  while (bytes.size() < ggml_nbytes(tensor)) bytes.insert(bytes.end(), row.begin(), row.end());
  ggml_backend_tensor_set(tensor, bytes.data(), 0, bytes.size());
}

class LlamaWork {
 public:
  explicit LlamaWork(const CpuProblem& problem)
      : problem_(problem), type_(TypeNamed(problem.format)) {
    ggml_backend_cpu_set_n_threads(backend_.get(), problem.threads);
    ggml_context* values = values_.get();
    ggml_tensor* x = ggml_new_tensor_2d(values, GGML_TYPE_F32, problem.k, problem.m);
    if (problem.top_k > 0) {
      ids_ = ggml_new_tensor_2d(values, GGML_TYPE_I32, problem.top_k, problem.m);
      AddGraph(Experts(ggml_reshape_3d(values, x, problem.k, 1, problem.m)));
    }
    for (int i = 0; problem.top_k == 0 && i < problem.copies; ++i)
      AddGraph(ggml_mul_mat(values, NewWeights(problem.k, problem.n, 1), x));

    value_buffer_.reset(ggml_backend_alloc_ctx_tensors(values, backend_.get()));
    FillAtRandom(x);
    weight_buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(weights_.get(), FastestLayout()));
    for (ggml_tensor* weights : all_weights_) FillAtRandom(weights);
  }

  void Run() {
    for (int i = 0; i < problem_.m * problem_.top_k; ++i)
      static_cast<int32_t*>(ids_->data)[i] = problem_.CopyOf(turn_, 0, i);
    ggml_backend_graph_compute(backend_.get(), graphs_[turn_++ % graphs_.size()]);
  }

 private:
  ggml_tensor* NewWeights(int columns, int rows, int copies) {
    return all_weights_.emplace_back(
        ggml_new_tensor_3d(weights_.get(), type_, columns, rows, copies));
  }

  ggml_tensor* Experts(ggml_tensor* x) {
    const auto product = [&](ggml_tensor* input, int columns, int rows) {
      return ggml_mul_mat_id(values_.get(), NewWeights(columns, rows, problem_.copies), input,
                             ids_);
    };
    ggml_tensor* gate = product(x, problem_.k, problem_.n);
    ggml_tensor* up = product(x, problem_.k, problem_.n);
    return product(ggml_swiglu_split(values_.get(), gate, up), problem_.n, problem_.k);
  }

  void AddGraph(ggml_tensor* result) {
    ggml_build_forward_expand(graphs_.emplace_back(ggml_new_graph(values_.get())), result);
  }

  // As llama.cpp does when it loads: repacked, where this processor has kernels for that.
  ggml_backend_buffer_type_t FastestLayout() {
    ggml_backend_dev_t device = ggml_backend_get_device(backend_.get());
    const auto extras =
        reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(ggml_backend_reg_get_proc_address(
            ggml_backend_cpu_reg(), "ggml_backend_dev_get_extra_bufts"));
    const ggml_tensor* product = ggml_graph_node(graphs_.front(), -1);
    for (const auto* layout = extras(device); *layout != nullptr; ++layout) {
      const ggml_backend_buffer_ptr empty(ggml_backend_buft_alloc_buffer(*layout, 0));
      product->src[0]->buffer = empty.get();
      const bool fits = ggml_backend_dev_supports_op(device, product);
      product->src[0]->buffer = nullptr;
      if (fits) return *layout;
    }
    return ggml_backend_cpu_buffer_type();
  }

  CpuProblem problem_;
  ggml_type type_;
  ggml_backend_ptr backend_{ggml_backend_cpu_init()};
  ggml_context_ptr weights_ = NewContext();
  ggml_context_ptr values_ = NewContext();
  ggml_backend_buffer_ptr weight_buffer_;
  ggml_backend_buffer_ptr value_buffer_;
  std::vector<ggml_tensor*> all_weights_;
  std::vector<ggml_cgraph*> graphs_;
  ggml_tensor* ids_ = nullptr;
  int turn_ = 0;
};

}  // namespace

std::function<void()> LlamaCpuWork(const CpuProblem& problem) {
  ggml_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  return [work = std::make_shared<LlamaWork>(problem)] { work->Run(); };
}

}  // namespace qlinear::bench
