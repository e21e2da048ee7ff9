// Minima and maxima follow one rule on every route: for NaN, for zeros, and for signed integers.

#include <bit>
#include <climits>

#include "tests/mpi/precision_fixture.hpp"

namespace gpucoll::test {
namespace {

/// The bit patterns of eight numbers in increasing order, followed by a NaN of each sign.
struct OrderedValues {
  explicit OrderedValues(const Format& format) : nan(format.sign() - 1) {
    const uint64_t top = format.largest() + (format.has_infinity() ? 1 : 0);
    const uint64_t minus = format.sign();
    codes = {minus + top, minus + 9, minus + 1, minus, 0, 1, 9, top, top + 1, minus + nan};
  }

  /// Each decimal digit of an element's index selects one rank's value, so all operand orders
  /// occur.
  static size_t place(int rank, size_t index) {
    for (int digit = 0; digit < rank % 4; ++digit) index /= 10;
    return index % 10;
  }

  [[nodiscard]] uint64_t extreme(bool minimum, int ranks, size_t index) const {
    size_t best = place(0, index);
    for (int rank = 0; rank < ranks; ++rank) {
      const size_t next = place(rank, index);
      if (next >= kFirstNan) return nan;
      best = minimum ? std::min(best, next) : std::max(best, next);
    }
    return codes.at(best);
  }

  static constexpr size_t kFirstNan = 8;
  static constexpr int kCount = 10'003;

  uint64_t nan;
  std::array<uint64_t, 10> codes{};
};

TEST_F(Precision, AnyNanWinsAMinimumOrMaximumAndMinusZeroIsLessThanZero) {
  settings().nvls = GPUCOLL_NVLS_EMULATE;
  const auto check_extreme = [&](const Format& format, bool minimum, MPI_Op op, Way way) {
    const OrderedValues ordered(format);
    const std::vector input = format.lay_out(OrderedValues::kCount, [&](size_t index) {
      return ordered.codes.at(OrderedValues::place(rank, index));
    });
    const std::vector expected = format.lay_out(OrderedValues::kCount, [&](size_t index) {
      return ordered.extreme(minimum, ranks, index);
    });
    EXPECT_TRUE(allreduce(input, OrderedValues::kCount, format.type, op, way, world) == expected)
        << format.mantissa_bits << " bits, " << (minimum ? "minimum" : "maximum");
  };
  each_algorithm([&](const std::string& name) {
    for (const Format& format : all_formats()) {
      const bool predefined = format.bytes >= 4;
      check_extreme(format, true, predefined ? MPI_MIN : gpucoll_min(), Way::blocking);
      check_extreme(format, false, predefined ? MPI_MAX : gpucoll_max(), Way::blocking);
      // The switch promises nothing for NaN.
      const std::string taken = algorithm_of("allreduce");
      EXPECT_TRUE(name.starts_with("nvls") ? !taken.starts_with("nvls") : taken.starts_with(name))
          << taken;
    }
  });
  for (const Format& format : all_formats()) {
    for (const Way way : {Way::stream, Way::host, Way::mixed}) {
      check_extreme(format, true, gpucoll_min(), way);
      check_extreme(format, false, gpucoll_max(), way);
    }
  }
}

TEST_F(Precision, MinlocAndMaxlocFindTheFirstNan) {
  settings().nvls = GPUCOLL_NVLS_EMULATE;
  struct Pair {
    uint32_t value;
    int index;
    bool operator==(const Pair&) const = default;
  };
  const OrderedValues ordered({MPI_FLOAT, 4, 23});
  const auto pair_of = [&](int other, size_t index) {
    return Pair{static_cast<uint32_t>(ordered.codes.at(OrderedValues::place(other, index))),
                static_cast<int>((other + index) % ranks)};
  };
  for (const bool minimum : {true, false}) {
    std::vector<Pair> input;
    std::vector<Pair> expected;
    for (size_t index = 0; index < OrderedValues::kCount; ++index) {
      input.push_back(pair_of(rank, index));
      Pair& best = expected.emplace_back(ordered.extreme(minimum, ranks, index), INT_MAX);
      for (int other = 0; other < ranks; ++other) {
        const Pair pair = pair_of(other, index);
        const auto value = std::bit_cast<float>(pair.value);
        if (std::isnan(value) || value == std::bit_cast<float>(best.value))
          best.index = std::min(best.index, pair.index);
      }
    }
    each_algorithm([&](const std::string& name) {
      EXPECT_TRUE(allreduce(input, OrderedValues::kCount, MPI_FLOAT_INT,
                            minimum ? MPI_MINLOC : MPI_MAXLOC, Way::blocking, world) == expected);
      const Statistics::Table table = take_statistics();
      EXPECT_EQ(kinds_of(table, "allreduce"), "kernels");
      EXPECT_EQ(paths_of(table, "allreduce").starts_with(name),
                !name.starts_with("nvls") && !name.starts_with("collnet"));
    });
  }
}

TEST_F(Precision, IntegersAreComparedWithTheSignOfTheirCType) {
  settings().nvls = GPUCOLL_NVLS_EMULATE;
  const std::vector<int64_t> input(5, rank == 1 ? -1 : 1);
  each_algorithm([&](const std::string& name) {
    for (MPI_Datatype type : {MPI_OFFSET, MPI_AINT, MPI_COUNT, MPI_LONG, MPI_UNSIGNED_LONG}) {
      const int64_t minimum = type == MPI_UNSIGNED_LONG ? 1 : -1;
      EXPECT_EQ(allreduce(input, 5, type, MPI_MIN, Way::blocking, world), std::vector(5, minimum));
      EXPECT_EQ(allreduce(input, 5, type, MPI_MAX, Way::blocking, world), std::vector(5, -minimum));
      EXPECT_TRUE(algorithm_of("allreduce").starts_with(name));
    }
  });
  EXPECT_EQ(allreduce(input, 5, MPI_OFFSET, gpucoll_min(), Way::host, world)[0], -1);
}

}  // namespace
}  // namespace gpucoll::test
