// Averages over more ranks than a job can have here, and the keys that stand for floats in a
// minimum or maximum.

#include "backends/cpu/arithmetic.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <functional>

#include "backends/cpu/wide_mean.hpp"
#include "core/algorithms/algorithms.hpp"
#include "core/lower/weights.hpp"
#include "kernels/reduce/switch_mean.hpp"
#include "tests/support/draw.hpp"

namespace gpucoll::test {
namespace {

template <class T>
using Elements = std::array<T, sizeof(Pack) / sizeof(T)>;

template <class Visit>
void each_real_type(Visit visit) {
  for (int element = GPUCOLL_F16; element <= GPUCOLL_F64; ++element) {
    SCOPED_TRACE(testing::Message() << "element " << element);
    with_real_type(element, visit);
  }
}

/// Of either sign: the smallest numbers, the largest, and any in between.
template <class T>
std::vector<Pack> whole_range(size_t packs) {
  using Bits = Encoding<T>::Bits;
  // E5M2 saturates, so no arithmetic gives its infinity.
  constexpr uint64_t kLast = Encoding<T>::kLastNumber - (std::is_same_v<T, E5m2> ? 1 : 0);
  Draw draw({packs});
  std::vector<Pack> result;
  for (uint64_t index = 0; result.size() < packs;) {
    Elements<Bits> codes{};
    for (Bits& code : codes) {
      const uint64_t size =
          std::array{index / 3, kLast - index / 3, draw.bits()}.at(index % 3) % (kLast + 1);
      code = static_cast<Bits>(size | index++ % 2 << (8 * sizeof(T) - 1));
    }
    result.push_back(std::bit_cast<Pack>(codes));
  }
  return result;
}

bool same(Pack a, Pack b) { return a.low == b.low && a.high == b.high; }

/// The plans of a Reduce of one pack to rank 0, in which each rank has one step that reduces.
class Reduce {
 public:
  Reduce(Algorithm algorithm, const Cluster& cluster) : plans_(cluster.ranks()) {
    const Block block{0, sizeof(Pack), 0};
    for (int rank = 0; rank < cluster.ranks(); ++rank) {
      build_plan(algorithm,
                 {.pattern = Pattern::reduce,
                  .root = 0,
                  .size = cluster.ranks(),
                  .rank = rank,
                  .own = {{&block, 1}, {&block, 1}},
                  .cluster = &cluster,
                  .averages = true},
                 plans_[rank]);
    }
  }

  /// What a rank sends on or stores, with the kernels' arithmetic.
  template <class T>
  // NOLINTNEXTLINE(misc-no-recursion)
  Pack average(const std::function<Pack(int)>& input, int rank = 0) const {
    const std::span sources = plans_[rank].sources(plans_[rank].steps[0]);
    std::vector<Pack> packs;
    for (const Operand& source : sources)
      packs.push_back(source.is_fifo() ? average<T>(input, source.rank) : input(rank));
    return packs.size() == 1 ? packs[0] : step<T>(sources, packs);
  }

 private:
  template <class T>
  [[gnu::noinline]] static Pack step(std::span<const Operand> sources,
                                     std::span<const Pack> packs) {
    const Weights weights = weigh(sources);
    const Formula formula{
        {Encoding<T>::kElement, GPUCOLL_SUM}, kAveragesByWeight, nullptr, &weights};
    Mean<T> mean;
    for (int source = 0; source < std::ssize(packs); ++source)
      mean.take(formula, source, packs[source]);
    return mean.result(formula);
  }

  std::vector<Plan> plans_;
};

TEST(Averages, OfEqualValuesAreThatValueOn4096Ranks) {
  for (const Cluster& cluster : {Cluster::even(512, 8), Cluster::even(1365, 3)}) {
    for (const Algorithm algorithm :
         {Algorithm::rings, Algorithm::hierarchical, Algorithm::double_tree}) {
      const Reduce reduce(algorithm, cluster);
      each_real_type([&]<class T>(T* /*type*/) {
        for (const Pack pack : whole_range<T>(8))
          ASSERT_TRUE(same(reduce.average<T>([=](int /*rank*/) { return pack; }), pack));
      });
    }
  }
}

// The first rank of a ring has the whole sum, or else the later half of the ranks have it.
TEST(Averages, DoNotStallOnALongRing) {
  const Reduce reduce(Algorithm::hierarchical, Cluster::even(512, 8));
  each_real_type([&]<class T>(T* /*type*/) {
    const auto average = [&](auto value_of) {
      const Pack mean = reduce.average<T>([&](int rank) {
        Elements<T> elements{};
        elements.fill(static_cast<T>(value_of(rank)));
        return std::bit_cast<Pack>(elements);
      });
      return static_cast<double>(static_cast<Real<T>>(std::bit_cast<Elements<T>>(mean)[0]));
    };
    const double error = std::ldexp(sizeof(T) == 1 ? 2 : 16, -Encoding<T>::kMantissaBits);
    EXPECT_NEAR(average([](int rank) { return rank == 8 ? 256.F : 0.F; }) * 16, 1, error);
    EXPECT_NEAR(average([](int rank) { return rank < 2048 ? 3.F : 5.F; }) / 4, 1, error);
  });
}

TEST(Averages, OfEqualValuesSurviveTheSwitchesSum) {
  each_real_type([&]<class T>(T* /*type*/) {
    if constexpr (sizeof(T) > 1) {
      using Switch = SwitchMean<T>;
      for (int members = 2; members <= kMaxRanks; ++members) {
        const auto mean_of = [&](Pack pack, Real<T> factor) {
          const Formula formula{{Encoding<T>::kElement, GPUCOLL_SUM}};
          const Pack own = Switch::times(pack, factor);
          WideAccumulate sum;
          for (int member = 0; member < members; ++member) sum.take(formula, member, own);
          return Switch::mean(sum.result(formula), own, members, factor);
        };
        for (const Pack pack : whole_range<T>(100)) {
          ASSERT_TRUE(same(Switch::finite_or(mean_of(pack, Switch::kMagnified),
                                             mean_of(pack, Switch::kShrunken)),
                           pack))
              << members << " members";
        }
      }
    }
  });
}

// One rank after another, which is the worst order that a component can choose.
TEST(Averages, OfEqualValuesSurviveAnotherComponentsSum) {
  each_real_type([&]<class T>(T* /*type*/) {
    const Reducer reducer{Encoding<T>::kElement, GPUCOLL_SUM};
    const std::vector<Pack> input = whole_range<T>(8);
    const uint64_t bytes = input.size() * sizeof(Pack);
    for (const int ranks : {4095, 8192, 20'001}) {
      const gpucoll_element wide = wide_element(reducer.element, ranks);
      std::vector<PartialMean> one(bytes / sizeof(T));
      widen_means(reducer, wide, 1, input.data(), bytes, one.data());
      std::vector all = one;
      for (int rank = 1; rank < ranks; ++rank) {
        wide == kPartialMean ? merge_means(one, all.data())
                             : reduce_on_host({static_cast<uint8_t>(wide), GPUCOLL_SUM}, one.data(),
                                              all.data(), one.size() * sizeof(double));
      }
      std::vector<Pack> output(input.size());
      narrow_means(reducer, wide, ranks, output.data(), bytes, all.data());
      EXPECT_TRUE(std::ranges::equal(output, input, same)) << ranks << " ranks";
    }
  });
}

TEST(OrderedKeys, GiveTheKernelsMinimumAndMaximum) {
  each_real_type([&]<class T>(T* /*type*/) {
    std::vector<Pack> values = whole_range<T>(6);
    values.insert(values.end(), {{~0ULL, ~0ULL >> 1}, {~0ULL >> 1, ~0ULL - 1}, {0, 1ULL << 63}});
    for (const uint8_t op : {GPUCOLL_MIN, GPUCOLL_MAX}) {
      const Reducer reducer{Encoding<T>::kElement, op};
      for (const Pack x : values) {
        for (const Pack y : values) {
          std::array keys = {x, y};
          const auto integer = static_cast<uint8_t>(to_ordered_keys(reducer, &keys, sizeof keys));
          Pack result = reduce({integer, op}, keys[0], keys[1]);
          from_ordered_keys(reducer, &result, sizeof result);
          ASSERT_TRUE(same(result, reduce(reducer, y, x)));
        }
      }
    }
  });
}

}  // namespace
}  // namespace gpucoll::test
