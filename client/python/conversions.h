// Between Python's objects and the API's messages. Everything here needs the GIL.
#pragma once

#include <absl/status/status.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "qlinear/buffer.h"
#include "qlinear/v1/linear.pb.h"

namespace qlinear::python {

namespace nb = nanobind;

// NumPy has no BF16 or FP8 of its own, so those travel as uint16 and uint8.
using Matrix = nb::ndarray<nb::ro, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
template <typename T>
using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

// Sets all but the data, which it returns.
std::span<const uint8_t> Describe(const Matrix& matrix, v1::Tensor& tensor);

// The arrays take over the tensors' data.
nb::object ToPython(v1::Tensor& tensor);
nb::object ToPython(v1::GemvResponse& response);
nb::object ToPython(v1::FeedForwardResponse& response);
// Shared memory is scarce, and arrays may be kept for long, so what lies there is copied.
nb::object ToPython(InPlace<v1::GemvResponse>& results);
nb::object ToPython(InPlace<v1::FeedForwardResponse>& results);
// A dict of its fields.
nb::object ToPython(const google::protobuf::Message& message);
// An instance of qlinear.Error.
nb::object ToPython(const absl::Status& failure);

}  // namespace qlinear::python
