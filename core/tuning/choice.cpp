#include "core/tuning/choice.hpp"

#include <bit>
#include <map>

#include "core/tuning/cost.hpp"

namespace gpucoll {
namespace {

bool must_forward(const SelectionKey& selection) {
  return selection.hardware.links.separate_rails &&
         lay_out({Algorithm::forwarded, Protocol::simple, 1}, selection);
}

/// Whether the cost model may choose an algorithm that no override names. The model cannot know the
/// cost of a collnet, which is another component's.
bool is_automatic(const AlgorithmInfo& info, const SelectionKey& selection) {
  if (info.id == Algorithm::delegated)
    return selection.hardware.sharing.prefers_delegation(selection.packed);
  if (info.id == Algorithm::forwarded) return must_forward(selection);
  if (info.family == GPUCOLL_ALGORITHM_DIRECT && must_forward(selection)) return false;
  const auto& [by, beyond_nodes] = info.superseded;
  return !info.collnet && (!by || selection.cluster->nodes() <= beyond_nodes ||
                           selection.in_rank_order || !admits(*by, selection.pattern));
}

std::vector<uint32_t> chunk_limits(const Route& route) {
  if (route.zero_copy()) return {Method::kAnyChunkBytes, kPipelinedChunkBytes};
  if (route.kernel == KernelKind::ll_direct) return {Method::kAnyChunkBytes, kKiB};
  if (route.protocol != Protocol::simple) return {Method::kAnyChunkBytes};
  return {Method::kAnyChunkBytes, 8 * kSweepBytes, 4 * kSweepBytes, 2 * kSweepBytes, kSweepBytes};
}

class Search {
 public:
  Search(const SelectionKey& selection, const Override& forced)
      : selection_(selection), forced_(forced) {}

  /// If the algorithm lacks the forced protocol, LL128 falls back to LL, and LL to Simple.
  void add(Algorithm algorithm) {
    if (forced_.protocol == GPUCOLL_PROTOCOL_AUTO) {
      for (const Protocol protocol : {Protocol::simple, Protocol::ll, Protocol::ll128})
        add(algorithm, protocol);
      return;
    }
    int protocol = forced_.protocol - GPUCOLL_PROTOCOL_SIMPLE;
    while (!add(algorithm, static_cast<Protocol>(protocol)) && protocol > 0) --protocol;
  }

  void add(const Method& method) {
    const Route route = lay_out(method, selection_).value();
    if (std::ranges::count(found, route, &Candidate::route) > 0) return;
    std::vector<RankWork>& works =
        works_[{route.algorithm, route.ring_count, route.piece_bytes, route.local_zero_copy}];
    if (works.empty()) works = survey(route, selection_);
    found.push_back({method, route, estimate(route, selection_, works)});
  }

  std::vector<Candidate> found;

 private:
  bool add(Algorithm algorithm, Protocol protocol) {
    const Hardware& hardware = selection_.hardware;
    const std::optional widest =
        lay_out({algorithm, protocol, hardware.links.channels}, selection_);
    if (!widest) return false;

    std::vector<int> channels = {forced_.max_channels};
    if (forced_.max_channels == 0) {
      channels = {hardware.links.channels, hardware.gpu_channels};
      for (int part = 2; part <= std::min(8, widest->channels); part *= 2)
        channels.push_back(widest->channels / part);
    }
    const std::vector chunks =
        forced_.max_chunk_bytes > 0 ? std::vector{forced_.max_chunk_bytes} : chunk_limits(*widest);
    for (const int max_channels : channels) {
      for (const uint32_t max_chunk_bytes : chunks)
        add({algorithm, protocol, max_channels, max_chunk_bytes});
    }
    return true;
  }

  const SelectionKey& selection_;
  Override forced_;
  std::map<std::tuple<Algorithm, int, uint64_t, bool>, std::vector<RankWork>> works_;
};

/// Forcing LL or LL128 rules out an algorithm that has only Simple, unless that is forced too.
bool suits(const AlgorithmInfo& info, const Override& forced) {
  return !(info.zero_copy || info.multicasts) || forced.protocol <= GPUCOLL_PROTOCOL_SIMPLE ||
         (forced.names(info.id) && forced.algorithm != GPUCOLL_ALGORITHM_DIRECT);
}

/// A route's time, plus what it takes from the application.
double price_of(const Candidate& candidate, const SelectionKey& selection) {
  const Route& route = candidate.route;
  const double blocks = route.channels;
  double price = candidate.microseconds;
  // Simple's FIFOs triple the traffic to memory, and push the application's data out of L2. So
  // where zero-copy is possible, they must gain more than the model's error.
  constexpr double kLeastGainOfFifos = 0.1;
  if (selection.mappable && !selection.spans_nodes() && route.protocol == Protocol::simple &&
      !route.zero_copy() && !route.multicasts())
    price *= 1 + kLeastGainOfFifos;

  // Where a NIC is the limit, many routes tie. A thread block that gains next to nothing is then
  // left to the application, and the remaining blocks get larger chunks.
  constexpr double kLeastGainOfBlock = 0.0015;
  if (selection.spans_nodes() && selection.hardware.links.nic_rate > 0)
    price *= 1 + kLeastGainOfBlock * blocks;

  // A block holds a multiprocessor, which is 1/132 of an H100. About half of the time of a long
  // request or stream call is assumed to pass beside the application's kernels.
  constexpr double kShareOfBlock = 0.5 / 132;
  constexpr double kShortCallMicroseconds = 20;
  const GpuSharing& sharing = selection.hardware.sharing;
  if (selection.blocking || sharing.zero_copy_fills_gpu(selection.on_stream)) return price;
  return price + kShareOfBlock * blocks * sharing.ranks_per_gpu() *
                     std::max(0.0, candidate.microseconds - kShortCallMicroseconds);
}

}  // namespace

Candidate estimate_method(const Method& method, const SelectionKey& selection) {
  Search search(selection, {});
  search.add(method);
  return search.found[0];
}

std::vector<Candidate> list_candidates(const SelectionKey& selection) {
  Search search(selection, {});
  for (const AlgorithmInfo& info : all_algorithms()) search.add(info.id);
  return std::move(search.found);
}

Candidate choose(const SelectionKey& selection, const Override& forced) {
  Search search(selection, forced);
  const auto add_unless_found = [&](auto wanted) {
    if (!search.found.empty()) return;
    for (const AlgorithmInfo& info : all_algorithms()) {
      if (wanted(info) && suits(info, forced)) search.add(info.id);
    }
  };
  add_unless_found([&](const AlgorithmInfo& info) { return forced.names(info.id); });
  if (!selection.spans_nodes() && (forced.names(Algorithm::ring) || forced.names(Algorithm::tree)))
    add_unless_found([](const auto& info) { return info.family == GPUCOLL_ALGORITHM_DIRECT; });
  add_unless_found([&](const AlgorithmInfo& info) { return is_automatic(info, selection); });
  return std::ranges::min(
      search.found, {}, [&](const Candidate& candidate) { return price_of(candidate, selection); });
}

SelectionKey RouteCache::typical_of(SelectionKey selection) {
  uint64_t& bytes = selection.largest_block_bytes;
  bytes = round_up(std::max<uint64_t>(bytes, 1), std::max<uint64_t>(1, std::bit_floor(bytes) / 4));
  return selection;
}

Route RouteCache::route(const SelectionKey& selection, const Override& forced) {
  return lay_out(method(selection, forced), selection).value();
}

const Method& RouteCache::method(const SelectionKey& selection, const Override& forced) {
  const SelectionKey typical = typical_of(selection);
  const auto [first, end] = by_size_.equal_range(typical.largest_block_bytes);
  auto known = std::find_if(first, end, [&](const auto& item) {
    return item.second.selection == typical && item.second.forced == forced;
  });
  if (known == end) {
    known = by_size_.emplace(typical.largest_block_bytes,
                             Choice{typical, forced, choose(typical, forced).method});
  }
  return known->second.method;
}

}  // namespace gpucoll
