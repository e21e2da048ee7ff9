// Finds the cheapest ring through a node's GPUs, by branch and bound.

#include <algorithm>
#include <numeric>

#include "transports/topology/topology.hpp"

namespace gpucoll {
namespace {

/// A ring is as slow as its slowest hop, so one far hop outweighs any number of nearer ones. Among
/// NVLink hops, more links are better.
uint64_t hop_cost(const Site& a, const Site& b) {
  const Distance way = distance(a, b);
  const uint64_t cost = uint64_t{1} << 8 * static_cast<int>(way);
  return way == Distance::nvlink ? cost - std::ranges::count(a.nvlinks, b.pci) : cost;
}

/// A hop through host memory outweighs even those between sockets.
constexpr uint64_t kHostHopCost = uint64_t{1} << 8 * (static_cast<int>(Distance::system) + 1);

class RingSearch {
 public:
  RingSearch(std::span<const Site* const> sites, const std::function<bool(int, int)>& apart)
      : size_(sites.size()), path_(size_) {
    for (size_t a = 0; a < size_; ++a) {
      for (size_t b = 0; b < size_; ++b) {
        const bool via_host = apart && apart(static_cast<int>(a), static_cast<int>(b));
        costs_.push_back(hop_cost(*sites[a], *sites[b]) + (via_host ? kHostHopCost : 0));
        if (a != b) cheapest_ = std::min(cheapest_, costs_.back());
      }
    }
    std::iota(path_.begin(), path_.end(), 0);
    extend(1, 0);
  }

  std::vector<int> best;

 private:
  [[nodiscard]] uint64_t cost(int a, int b) const { return costs_[a * size_ + b]; }

  /// Tries the nearest GPU first, so a search that is cut short still ends with a good ring.
  void extend(size_t length, uint64_t so_far) {  // NOLINT(misc-no-recursion)
    const int last = path_[length - 1];
    if (so_far + (size_ - length + 1) * cheapest_ >= best_cost_ || steps_left_-- <= 0) return;
    if (length == size_ && so_far + cost(last, 0) < best_cost_) {
      best_cost_ = so_far + cost(last, 0);
      best = path_;
    }
    std::vector<int> rest(path_.begin() + length, path_.end());
    std::ranges::sort(rest, {}, [&](int next) { return std::pair(cost(last, next), next); });
    for (const int next : rest) {
      std::swap(path_[length], *std::ranges::find(path_, next));
      extend(length + 1, so_far + cost(last, next));
    }
  }

  size_t size_;
  std::vector<int> path_;
  std::vector<uint64_t> costs_;
  uint64_t cheapest_ = UINT32_MAX;
  uint64_t best_cost_ = UINT64_MAX;
  int steps_left_ = 20'000;  ///< enough to try every ring of eight GPUs
};

}  // namespace

std::vector<int> order_ring(std::span<const Site* const> sites,
                            const std::function<bool(int, int)>& apart) {
  return RingSearch(sites, apart).best;
}

}  // namespace gpucoll
