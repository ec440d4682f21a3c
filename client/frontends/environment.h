#pragma once

#include <string>

#include "qlinear/options.h"

namespace qlinear {

struct FrontendOptions {
  ClientOptions client;
  std::string model;
};

// From the QLINEAR_* variables in docs/frontends.md, since a frontend's flags are not ours to add
// to. Throws `Error`.
FrontendOptions OptionsFromEnvironment();

}  // namespace qlinear
