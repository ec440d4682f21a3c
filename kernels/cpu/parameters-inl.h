// Reads a panel's scales, zero points and offsets.

// Highway's guard, which lets this in once for each instruction set.
#if defined(QLINEAR_CPU_PARAMETERS) == defined(HWY_TARGET_TOGGLE)
#ifdef QLINEAR_CPU_PARAMETERS
#undef QLINEAR_CPU_PARAMETERS
#else
#define QLINEAR_CPU_PARAMETERS
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/cpu/codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qlinear::cpu::HWY_NAMESPACE {

// Of one span, for each row of a panel. They are many, and all written before they are read.
struct alignas(sizeof(PanelColumn)) Parameters {
  PanelColumn scales;
  PanelColumn zeros;
  PanelColumn offsets;  // Only if the format has them.
};

HWY_INLINE void Fill(PanelColumn& column, const auto& at_row) {
  for (size_t row = 0; row < kPanelRows; row += hn::Lanes(Floats()))
    hn::StoreU(at_row(row), Floats(), &column[row]);
}

HWY_INLINE hn::Vec<Floats> At(const PanelColumn& column, size_t row) {
  return hn::LoadU(Floats(), &column[row]);
}

template <typename T>
HWY_INLINE auto LoadRows(const uint8_t* values, size_t row) {
  return hn::LoadU(hn::Rebind<T, Floats>(), reinterpret_cast<const T*>(values) + row);
}

// As Widen, with the common types in a few instructions.
HWY_INLINE void WidenColumn(FloatType type, const uint8_t* values, PanelColumn& to) {
  if (type == FloatType::kF16) {
    Fill(to, [&](size_t row) HWY_ATTR {
      return hn::PromoteTo(Floats(), LoadRows<hwy::float16_t>(values, row));
    });
  } else {
    Widen(type, values, to);
  }
}

// For fields of 4 or 8 bits.
HWY_INLINE hn::Vec<Floats> FieldsAt(const uint8_t* fields, int bits, size_t row) {
  HWY_ALIGN std::array<uint8_t, kPanelRows> bytes;
  if (bits == 4) {
    for (int i = 0; i < kPanelRows; ++i) bytes[i] = FieldOf(fields, i, 4);
    fields = bytes.data();
  }
  return hn::ConvertTo(Floats(), hn::PromoteTo(Integers(), LoadRows<uint8_t>(fields, row)));
}

// Walks along a panel's parameters, from its first column to its last.
class ParameterReader {
 public:
  ParameterReader(const TileFormat& format, const MatrixView& matrix, int panel)
      : format_(format),
        tables_(matrix.tables),
        spans_per_record_(format.span / format.finest_span()),
        record_bytes_(format.record_bytes()),
        multipliers_at_(format.multipliers_at()),
        multiplier_bytes_(format.multiplier_bytes()) {
    for (int row = 0; row < kPanelRows; row += format.slots()) {
      records_[row] = matrix.records +
                      format.RecordOffset(std::min(panel * kPanelRows + row, matrix.rows - 1), 0);
    }
  }

  // Those of the next `count` columns, which must lie in one span. They last for a whole fragment,
  // if that is read in runs.
  HWY_INLINE const Parameters& Next(int count) {
    if (left_in_span_ == 0) {
      left_in_span_ = format_.finest_span();
      current_ = (current_ + 1) % kRingSpans;
      if ((current_ & (spans_per_record_ - 1)) == 0) ReadRecord();
    }
    left_in_span_ -= count;
    return ring_[current_];
  }

 private:
  static constexpr size_t kRingSpans = kMultipliedColumns / 8;  // The most that one record has.

  HWY_NOINLINE void ReadRecord() {
    const uint8_t* multipliers = records_.front() + multipliers_at_;
    Parameters& first = ring_[current_];
    format_.rows_share_slot ? ReadSharedSlots(first) : ReadSlots(first);
    if (format_.scales_divide) {
      for (float& scale : first.scales) scale = 1 / scale;
    }
    if (!format_.has_multipliers()) return;
    // Backwards, since all start from the first.
    for (int span = spans_per_record_ - 1; span >= 0; --span) {
      Parameters& to = ring_[current_ + span];
      const uint8_t* codes = multipliers + span * kPanelRows * BitsOf(format_.multipliers) / 8;
      Multiply(first.scales, codes, to.scales);
      if (format_.has_offsets) Multiply(first.offsets, codes + multiplier_bytes_, to.offsets);
      Fill(to.zeros, [&](size_t row) HWY_ATTR { return At(first.zeros, row); });
    }
  }

  HWY_INLINE void ReadSlots(Parameters& to) {
    constexpr int kBytesAhead = 512;
    const uint8_t* record = NextRecord(0);
    for (int i = 0; i < record_bytes_; i += 64) __builtin_prefetch(record + kBytesAhead + i);
    WidenColumn(format_.scale_type, record, to.scales);
    if (format_.has_offsets)
      WidenColumn(format_.scale_type, record + format_.offsets_at(), to.offsets);
    Fill(to.zeros, [&](size_t row) HWY_ATTR {
      return format_.zero_bits == 0 ? hn::Set(Floats(), format_.zero)
                                    : FieldsAt(record + format_.zeros_at(), format_.zero_bits, row);
    });
  }

  void ReadSharedSlots(Parameters& to) {
    for (size_t row = 0; row < kPanelRows; ++row) {
      const uint8_t* record = NextRecord(row);
      Widen(format_.scale_type, record, {&to.scales[row], 1});
      if (format_.has_offsets)
        Widen(format_.scale_type, record + format_.offsets_at(), {&to.offsets[row], 1});
      to.zeros[row] = static_cast<float>(format_.ZeroPoint(record, 0));
    }
  }

  const uint8_t* NextRecord(size_t row) {
    return std::exchange(records_[row], records_[row] + record_bytes_);
  }

  HWY_INLINE void Multiply(const PanelColumn& values, const uint8_t* codes, PanelColumn& to) const {
    const MultiplierType type = format_.multipliers;
    if (type == MultiplierType::kLookedUp) {
      for (int row = 0; row < kPanelRows; ++row)
        to[row] = format_.Multiplied(values[row], codes, row, tables_);
      return;
    }
    Fill(to, [&](size_t row) HWY_ATTR {
      return hn::Mul(At(values, row),
                     hn::Sub(FieldsAt(codes, BitsOf(type), row), hn::Set(Floats(), ZeroOf(type))));
    });
  }

  std::array<Parameters, kRingSpans> ring_;
  const TileFormat format_;
  const Tables* tables_;
  int spans_per_record_;  // A power of two.
  int record_bytes_;
  int multipliers_at_;
  int multiplier_bytes_;
  std::array<const uint8_t*, kPanelRows> records_{};
  size_t current_ = kRingSpans - 1;
  int left_in_span_ = 0;
};

}  // namespace qlinear::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
