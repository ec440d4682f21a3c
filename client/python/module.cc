// qlinear._native. _native.pyi names the arguments.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/clock.h"
#include "client/frontends/environment.h"
#include "client/frontends/shared_inputs.h"
#include "client/python/exit.h"
#include "client/python/session.h"

namespace qlinear::python {
namespace {

using Seconds = Session::Seconds;
using Floats = std::optional<Vector<float>>;
// The model, the input, its row scales, the activation, the output's type and the timeout.
using Common = std::tuple<std::string, Matrix, Floats, int, int, Seconds>;

template <typename T, typename Field>
void CopyVector(const std::optional<Vector<T>>& values, Field& field) {
  if (values) field.Add(values->data(), values->data() + values->size());
}

// Without `done`, waits for the outputs.
template <typename Request, typename Response>
nb::object Compute(
    Session& session, Request& request, const Common& common, std::optional<nb::callable> done,
    void (Client::*start)(const Request&, const CallOptions&, Client::Callback<Response>),
    absl::StatusOr<InPlace<Response>> (Client::*call)(const Request&, std::span<const uint8_t>,
                                                      const CallOptions&)) {
  const auto& [model, input, row_scales, activation, output_dtype, timeout] = common;
  request.set_model(model);
  const std::span<const uint8_t> data = Describe(input, *request.mutable_input());
  CopyVector(row_scales, *request.mutable_input()->mutable_row_scales());
  request.set_activation(static_cast<v1::Activation>(activation));
  request.set_output_dtype(static_cast<v1::DataType>(output_dtype));
  if (done) {
    request.mutable_input()->set_data(data.data(), data.size());
    session.Start<Response>(timeout, *std::move(done), [&](Client& client, const auto&... rest) {
      (client.*start)(request, rest...);
    });
    return nb::none();
  }
  InPlace<Response> results =
      session.Wait(timeout, [&](Client& client, const CallOptions& options) {
        return (client.*call)(request, data, options);
      });
  return ToPython(results);
}

nb::object Gemv(Session& session, const std::vector<std::string>& layers, const Common& common,
                std::optional<nb::callable> done) {
  v1::GemvRequest request;
  request.mutable_layers()->Add(layers.begin(), layers.end());
  return Compute<v1::GemvRequest, v1::GemvResponse>(session, request, common, std::move(done),
                                                    &Client::Gemv, &Client::GemvInPlace);
}

nb::object FeedForward(Session& session, const std::string& block,
                       const std::optional<Vector<int32_t>>& expert_ids,
                       const Floats& expert_weights, const std::tuple<int, float, float>& clamp,
                       const Common& common, std::optional<nb::callable> done) {
  v1::FeedForwardRequest request;
  request.set_block(block);
  if (const auto& [kind, limit, alpha] = clamp; kind != v1::CLAMP_KIND_UNSPECIFIED) {
    request.mutable_clamp()->set_kind(static_cast<v1::ClampKind>(kind));
    request.mutable_clamp()->set_limit(limit);
    request.mutable_clamp()->set_alpha(alpha);
  }
  CopyVector(expert_ids, *request.mutable_expert_ids());
  CopyVector(expert_weights, *request.mutable_expert_weights());
  return Compute<v1::FeedForwardRequest, v1::FeedForwardResponse>(
      session, request, common, std::move(done), &Client::FeedForward, &Client::FeedForwardInPlace);
}

nb::object SharedGemv(Session& session, SharedInputs& sharing, const std::string& model,
                      const std::string& layer, const Matrix& input) {
  v1::GemvRequest request;
  request.set_model(model);
  request.add_layers(layer);
  const std::span<const uint8_t> data = Describe(input, *request.mutable_input());
  InPlace<v1::GemvResponse> result;
  *result.response.add_outputs() = request.input();
  result.data.push_back(session.Wait({}, [&](Client& client, const CallOptions& options) {
    return sharing.Multiply(client, std::move(request), data, options);
  }));
  return ToPython(result);
}

nb::object Dequantize(Session& session, const std::string& model, const std::string& layer,
                      int dtype, int64_t first_row, int64_t row_count, Seconds timeout) {
  v1::DequantizeRequest request;
  request.set_model(model);
  request.set_layer(layer);
  request.set_dtype(static_cast<v1::DataType>(dtype));
  request.set_first_row(first_row);
  request.set_row_count(row_count);
  v1::Tensor rows = session.Wait(timeout, [&](Client& client, const auto& options) {
    return client.Dequantize(request, options);
  });
  return ToPython(rows);
}

nb::object ListLayers(Session& session, const std::string& model, bool with_tensors) {
  return ToPython(session.Wait({}, [&](Client& client, const auto& options) {
    return with_tensors ? client.ListTensors(model, options) : client.ListLayers(model, options);
  }));
}

nb::object ListModels(Session& session) {
  return ToPython(session.Wait(
      {}, [](Client& client, const auto& options) { return client.ListModels(options); }));
}

nb::object LoadModel(Session& session, const std::string& path, const std::string& name,
                     const std::string& layers, const std::string& quantize,
                     const std::optional<std::string>& keep_dense, Seconds timeout) {
  v1::LoadModelRequest request;
  request.set_path(path);
  request.set_name(name);
  request.set_layers(layers);
  request.set_quantize(quantize);
  if (keep_dense) request.set_keep_dense(*keep_dense);
  return ToPython(session.Wait(timeout, [&](Client& client, const auto& options) {
    return client.LoadModel(request, options);
  }));
}

void UnloadModel(Session& session, const std::string& name) {
  session.Wait({}, [&](Client& client, const auto& options) -> absl::StatusOr<bool> {
    if (absl::Status status = client.UnloadModel(name, options); !status.ok()) return status;
    return true;
  });
}

void Open(Session* place, const std::vector<std::string>& shards, const std::string& token,
          const std::optional<std::tuple<std::string, std::string, std::string>>& tls,
          double timeout, bool retry, bool pin, uint8_t transport) {
  if (shards.empty()) throw nb::value_error("expected at least one address");
  ClientOptions options{.shards = shards,
                        .token = token,
                        .timeout = TimeoutOf(timeout),
                        .retry = retry,
                        .pin = pin,
                        .transport = Transport{transport}};
  if (tls) options.tls = std::make_from_tuple<TlsOptions>(*tls);
  std::construct_at(place, std::move(options));
}

nb::tuple ReadEnvironment() {
  const auto [client, model] = OptionsFromEnvironment();
  nb::object tls = nb::none();
  if (const auto& pem = client.tls)
    tls = nb::make_tuple(pem->root_certificates, pem->certificate, pem->key);
  return nb::make_tuple(client.shards, client.token, tls, InSeconds(client.timeout),
                        static_cast<int>(client.transport), model);
}

void Define(nb::module_& module) {
  const nb::arg plain;
  const auto optional = nb::arg().none();
  const nb::call_guard<Visit> visit;
  nb::set_leak_warnings(false);
  module.def("read_environment", ReadEnvironment);
  nb::class_<SharedInputs>(module, "SharedInputs").def(nb::init<>());
  nb::class_<Session>(module, "Session")
      .def("__init__", Open, plain, plain, optional, plain, plain, plain, plain, visit)
      .def("close", &Session::Close)
      .def("gemv", Gemv, plain, plain, optional, visit)
      .def("feed_forward", FeedForward, plain, optional, optional, plain, plain, optional, visit)
      .def("await_callback", &Session::AwaitCallback, visit)
      .def("shared_gemv", SharedGemv, visit)
      .def("dequantize", Dequantize, plain, plain, plain, plain, plain, optional, visit)
      .def("list_layers", ListLayers, visit)
      .def("list_models", ListModels, visit)
      .def("load_model", LoadModel, plain, plain, plain, plain, optional, optional, visit)
      .def("unload_model", UnloadModel, visit);
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(Session::CloseAll));
}

}  // namespace
}  // namespace qlinear::python

NB_MODULE(_native, module) { qlinear::python::Define(module); }
