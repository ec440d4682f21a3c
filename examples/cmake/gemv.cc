// usage: gemv ADDRESS
// Multiplies a row of ones by the server's first layer.
#include <qlinear/client.h>
#include <qlinear/tensor.h>

#include <iostream>

int main(int argc, char** argv) {
  qlinear::Client client({.address = argc > 1 ? argv[1] : "127.0.0.1:50051"});
  const auto listing = client.ListLayers();
  if (!listing.ok()) {
    std::cerr << listing.status() << '\n';
    return 1;
  }
  const qlinear::v1::LayerInfo& layer = listing->layers(0);

  qlinear::v1::GemvRequest request;
  request.add_layers(layer.name());
  const std::vector<float> ones(layer.in_features(), 1);
  *request.mutable_input() = qlinear::MakeTensor(ones, /*rows=*/1, qlinear::v1::DATA_TYPE_F32);
  const auto response = client.Gemv(request);
  if (!response.ok()) {
    std::cerr << response.status() << '\n';
    return 1;
  }
  const std::vector<float> y = qlinear::ValuesOf(response->outputs(0));
  std::cout << layer.name() << " gives " << y.size() << " outputs, the first " << y.front() << '\n';
}
