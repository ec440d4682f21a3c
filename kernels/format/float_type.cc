#include "kernels/format/float_type.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/arithmetic.h"
#include "kernels/format/minifloat.h"

namespace qlinear {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// Each codec has a `Code` type, and a mask whose bits are all set in exactly the non-finite codes.
struct F16 {
  using Code = uint16_t;
  static constexpr Code kNonFinite = 0x7c00;
  static constexpr Minifloat kFormat{5, 10};

  static float Decode(uint32_t code) {
    if ((code & kNonFinite) != kNonFinite) return kFormat.Decode(code);
    return std::bit_cast<float>((code & 0x8000) << 16 | 0x7f800000 | (code & 0x3ff) << 13);
  }
  static Code Encode(float value) {
    return std::isnan(value) ? 0x7e00 : kFormat.Encode(value, kNonFinite);
  }
};

struct BF16 {
  using Code = uint16_t;
  static constexpr Code kNonFinite = 0x7f80;

  static float Decode(uint32_t code) { return std::bit_cast<float>(code << 16); }
  static Code Encode(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return std::isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

struct F32 {
  using Code = uint32_t;
  static constexpr Code kNonFinite = 0x7f800000;

  static float Decode(uint32_t code) { return std::bit_cast<float>(code); }
  static Code Encode(float value) { return std::bit_cast<Code>(value); }
};

struct E4M3 {
  using Code = uint8_t;
  static constexpr Code kNonFinite = 0x7f;
  static constexpr Minifloat kFormat{4, 3};

  static float Decode(uint32_t code) {
    return (code & kNonFinite) == kNonFinite ? kNaN : kFormat.Decode(code);
  }
  static Code Encode(float value) {
    return std::isnan(value) ? kNonFinite : kFormat.Encode(value, kNonFinite - 1);
  }
};

struct E8M0 {
  using Code = uint8_t;
  static constexpr Code kNonFinite = 0xff;

  static float Decode(uint32_t code) {
    return code == kNonFinite ? kNaN : std::ldexp(1.0F, static_cast<int>(code) - 127);
  }
};

template <typename Visitor>
auto VisitCodec(FloatType type, Visitor visit) {
  switch (type) {
    case FloatType::kF16: return visit(F16{});
    case FloatType::kBF16: return visit(BF16{});
    case FloatType::kF32: return visit(F32{});
    case FloatType::kE4M3: return visit(E4M3{});
    case FloatType::kE8M0: return visit(E8M0{});
  }
  __builtin_unreachable();
}

}  // namespace

std::string_view NameOf(FloatType type) {
  static constexpr std::array kNames{"F16", "BF16", "F32", "F8_E4M3", "F8_E8M0"};
  return kNames.at(static_cast<size_t>(type));
}

void Widen(FloatType type, const void* from, std::span<float> to) {
  VisitCodec(type, [=]<typename Codec>(Codec) {
    for (int64_t i = 0; i < std::ssize(to); ++i) {
      to[i] = Codec::Decode(LoadAs<typename Codec::Code>(from, i));
    }
  });
}

void Narrow(std::span<const float> from, FloatType type, void* to) {
  VisitCodec(type, [=]<typename Codec>(Codec) {
    if constexpr (requires { Codec::Encode(0.0F); }) {
      for (int64_t i = 0; i < std::ssize(from); ++i) {
        StoreAs<typename Codec::Code>(to, i, Codec::Encode(from[i]));
      }
    }
  });
}

bool AllFinite(FloatType type, const void* values, int64_t count) {
  return VisitCodec(type, [=]<typename Codec>(Codec) {
    // No early exit, so that the loop vectorizes.
    typename Codec::Code found = 0;
    for (int64_t i = 0; i < count; ++i) {
      found |= (LoadAs<typename Codec::Code>(values, i) & Codec::kNonFinite) == Codec::kNonFinite;
    }
    return found == 0;
  });
}

FloatArray FloatArray::From(std::span<const float> values, FloatType type) {
  FloatArray array{type, Bytes(values.size() * SizeOf(type))};
  Narrow(values, type, array.bytes.data());
  return array;
}

std::vector<float> FloatArray::Widened() const {
  std::vector<float> values(size());
  Widen(type, bytes.data(), values);
  return values;
}

}  // namespace qlinear
