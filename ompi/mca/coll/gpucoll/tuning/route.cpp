#include "tuning/route.hpp"

#include <array>
#include <bit>

#include "kernels/error.hpp"

namespace gpucoll {
namespace {

/// A one-shot plan is best while a rank receives no more than this.
constexpr uint64_t kOneShotBytes = 512 * kKiB;
/// FIFOs beat zero-copy while a block times the number of ranks is no more than this.
constexpr uint64_t kZeroCopyBytes = 256 * kKiB;
/// Per step: the most for which LL beats LL128, and LL128 beats Simple.
constexpr uint64_t kLlBytes = 128 * kKiB;
constexpr uint64_t kLl128Bytes = 1024 * kKiB;

constexpr uint64_t kSmallestChunkBytes = 2 * kKiB;
constexpr uint64_t kSmallestMappedChunkBytes = 4 * kKiB;
constexpr uint64_t kLargestSlotBytes = 256 * kKiB;
constexpr uint64_t kLargestMappedChunkBytes = 64 * kMiB;
/// A multiple of every element size, of a cache line, and of the 240 bytes in two LL128 lines.
constexpr uint64_t kLl128Granule = 1920;
constexpr uint64_t kGranule = 512;

/// By algorithm: its family, as parameters and statistics name it, and which of that it is.
constexpr std::pair<const char*, const char*> kNames[] = {{"ring", ""},
                                                          {"tree", ""},
                                                          {"direct", ", one-shot"},
                                                          {"direct", ", two-shot"},
                                                          {"direct", ", zero-copy"},
                                                          {"ring", ""},
                                                          {"hierarchical", ""},
                                                          {"tree", ""},
                                                          {"logarithmic", ", recursive doubling"},
                                                          {"logarithmic", ", Bruck"},
                                                          {"hierarchical", ", gathered by node"},
                                                          {"collnet_direct", ""},
                                                          {"collnet_chain", ""}};

bool wants_zero_copy(const Situation& situation, const gpucoll_settings& settings) {
  if (!situation.mappable || situation.ranks == 1) return false;
  if (settings.protocol == GPUCOLL_PROTOCOL_LL || settings.protocol == GPUCOLL_PROTOCOL_LL128) {
    return false;
  }
  return situation.hardware.time_sliced ||
         worth_mapping(situation.largest_block_bytes, situation.ranks);
}

Algorithm direct_algorithm(const Situation& situation, const gpucoll_settings& settings) {
  if (wants_zero_copy(situation, settings)) return Algorithm::mapped;
  const bool large = situation.largest_block_bytes * (situation.ranks - 1) > kOneShotBytes;
  return large && situation.ranks > 2 && admits(Algorithm::two_shot, situation.pattern)
             ? Algorithm::two_shot
             : Algorithm::one_shot;
}

Algorithm choose_algorithm(const Situation& situation, const gpucoll_settings& settings) {
  const Pattern pattern = situation.pattern;
  if (settings.algorithm == GPUCOLL_ALGORITHM_RING && admits(Algorithm::ring, pattern)) {
    return Algorithm::ring;
  }
  if (settings.algorithm == GPUCOLL_ALGORITHM_TREE && admits(Algorithm::tree, pattern)) {
    return Algorithm::tree;
  }
  const Algorithm direct = direct_algorithm(situation, settings);
  if (settings.algorithm == GPUCOLL_ALGORITHM_DIRECT || direct == Algorithm::mapped ||
      situation.hardware.time_sliced || situation.ranks <= 2 || !admits(Algorithm::ring, pattern) ||
      situation.largest_block_bytes <= kOneShotBytes) {
    return direct;
  }
  // In these three a direct plan sends one rank's link the message P - 1 times.
  const bool lopsided =
      pattern == Pattern::bcast || pattern == Pattern::reduce || pattern == Pattern::scan;
  return lopsided || !situation.hardware.full_mesh ? Algorithm::ring : direct;
}

/// The length of the plan's longest step.
uint64_t step_bytes(const Situation& situation, Algorithm algorithm) {
  const uint64_t bytes = situation.largest_block_bytes;
  const bool sliced = situation.pattern == Pattern::allreduce &&
                      (algorithm == Algorithm::ring || algorithm == Algorithm::two_shot);
  return sliced ? slice(bytes, situation.ranks, 0).bytes : bytes;
}

Protocol choose_protocol(const Situation& situation, const gpucoll_settings& settings,
                         uint64_t bytes) {
  const bool whole_lines = situation.hardware.whole_lines;
  if (situation.ranks == 1) return Protocol::simple;
  switch (settings.protocol) {
    case GPUCOLL_PROTOCOL_SIMPLE: return Protocol::simple;
    case GPUCOLL_PROTOCOL_LL: return Protocol::ll;
    case GPUCOLL_PROTOCOL_LL128: return whole_lines ? Protocol::ll128 : Protocol::ll;
    default: break;
  }
  if (bytes <= kLlBytes) return Protocol::ll;
  return whole_lines && bytes <= kLl128Bytes ? Protocol::ll128 : Protocol::simple;
}

/// Spreads `bytes` over as many channels as have enough to do, in chunks of equal size.
void spread(Route& route, uint64_t bytes, uint64_t max_channels, uint64_t max_chunk_bytes) {
  const uint64_t granule = route.protocol == Protocol::ll128 ? kLl128Granule : kGranule;
  max_chunk_bytes = round_down(max_chunk_bytes, granule);
  const uint64_t smallest = route.zero_copy() ? kSmallestMappedChunkBytes : kSmallestChunkBytes;
  // A step that fits on its own stripe's channels keeps to them.
  const uint64_t per_stripe = std::max<uint64_t>(1, max_channels / route.stripes);
  const uint64_t most = bytes <= per_stripe * max_chunk_bytes ? per_stripe : max_channels;
  const uint64_t channels = std::clamp<uint64_t>(bytes / smallest, 1, most);
  const uint64_t share = std::max<uint64_t>(1, ceil_div(bytes, channels));
  const uint64_t rounds = ceil_div(share, max_chunk_bytes);
  route.channels = static_cast<int>(std::min(channels * route.stripes, max_channels));
  route.chunk_bytes = static_cast<uint32_t>(round_up(ceil_div(share, rounds), granule));
}

/// Cuts a one-shot plan to fit a burst, if one chunk on each channel holds it.
bool fit_burst(Route& route, uint64_t bytes, int ranks, int max_channels) {
  constexpr uint64_t kWarpBytes = 32 * sizeof(Pack);
  const uint64_t least = std::clamp(bytes, kWarpBytes, ranks > 8 ? kKiB : kSmallestChunkBytes);
  const uint64_t chunk = std::bit_ceil(std::max(least, ceil_div(bytes, max_channels)));
  if (route.algorithm != Algorithm::one_shot || route.protocol != Protocol::ll ||
      ranks > kMaxLegs || chunk * ranks > kBurstPacks * sizeof(Pack)) {
    return false;
  }
  route.legs = ranks;
  route.chunk_bytes = chunk;
  route.channels = std::max(1, static_cast<int>(ceil_div(bytes, chunk)));
  return true;
}

/// Has blocks claim short chunks of a zero-copy step of `bytes`, if each would get several.
void stream(Route& route, const Situation& situation, uint64_t bytes) {
  constexpr uint64_t kLeastChunks = 6;
  const Pattern pattern = situation.pattern;
  if (pattern == Pattern::scan || pattern == Pattern::exscan) return;  // their steps are chained
  // A chunk must keep its block busy for much longer than the claim takes.
  const bool few_operands = is_exchange(pattern) || situation.ranks == 2;
  const uint64_t chunk = few_operands ? 64 * kKiB : 32 * kKiB;
  if (bytes < kLeastChunks * chunk * route.channels) return;
  route.streams = true;
  route.chunk_bytes = chunk;
}

Route mapped_route(const Situation& situation, int max_channels) {
  Route route{Algorithm::mapped, Protocol::simple, situation.hardware.time_sliced, 0, 0};
  uint64_t bytes = situation.largest_block_bytes;
  const Pattern pattern = situation.pattern;
  const bool sliced = !is_exchange(pattern) && !has_shares(pattern);
  if (route.delegated) {
    // The leader has every rank's steps, and they start on different channels.
    const uint64_t steps = sliced ? 1 : situation.ranks;
    spread(route, bytes * steps, max_channels, kLargestMappedChunkBytes);
    stream(route, situation, bytes * steps);
    return route;
  }
  route.greets = situation.may_greet;
  const bool beside_root = pattern == Pattern::bcast || pattern == Pattern::reduce;
  const int workers = situation.ranks - (beside_root && situation.ranks > 2 ? 1 : 0);
  if (sliced) bytes = round_up(ceil_div(bytes, workers), kMappedGranule);
  // Steps of like size run side by side, so that a block need not drain between them.
  const int steps = std::clamp(situation.like_blocks, 1, max_channels / 4 + 1);
  spread(route, bytes, max_channels / steps, kLargestMappedChunkBytes);
  route.channels *= steps;
  stream(route, situation, bytes * steps);
  return route;
}

}  // namespace

bool worth_mapping(uint64_t block_bytes, int ranks) { return block_bytes * ranks > kZeroCopyBytes; }

Route choose_route(const Situation& situation, const gpucoll_settings& settings) {
  const Hardware& hardware = situation.hardware;
  const auto limit = [&](int most) {
    return settings.channels > 0 ? std::min(settings.channels, most) : most;
  };

  const Algorithm algorithm = choose_algorithm(situation, settings);
  if (algorithm == Algorithm::mapped) {
    return mapped_route(
        situation, limit(hardware.time_sliced ? hardware.leader_channels : hardware.max_channels));
  }

  const uint64_t bytes = step_bytes(situation, algorithm);
  Route route{algorithm, choose_protocol(situation, settings, bytes), false, 0, 0};
  const int flagged_channels = limit(std::min(hardware.max_channels, hardware.flagged_channels));
  if (fit_burst(route, bytes, situation.ranks, flagged_channels)) return route;
  route.stripes = count_stripes(algorithm, situation.pattern, situation.ranks);
  if (route.protocol != Protocol::simple) {
    spread(route, bytes, flagged_channels,
           route.protocol == Protocol::ll ? kLlChunkBytes : kLl128ChunkBytes);
  } else if (situation.ranks == 1) {
    spread(route, bytes, limit(hardware.leader_channels), kLargestMappedChunkBytes);
  } else {
    // Simple's slots are divided anew for each call, so the receiver must have left its last one.
    route.greets = true;
    const int channels = limit(hardware.max_channels);
    const uint64_t slots =
        uint64_t{kFifoSlots} * channels * count_ports(algorithm, situation.ranks);
    spread(route, bytes, channels, std::min(kLargestSlotBytes, hardware.bulk_bytes / slots));
  }
  return route;
}

uint32_t Route::slot_bytes() const {
  const std::array<uint32_t, kProtocols> sizes = {chunk_bytes, kLlSlotBytes, kLl128SlotBytes};
  return sizes[static_cast<int>(protocol)];
}

std::string Route::name() const {
  constexpr std::array kProtocolNames = {"/simple", "/ll", "/ll128"};
  return std::string(kNames[static_cast<int>(algorithm)].first) +
         kProtocolNames[static_cast<int>(protocol)];
}

std::string Route::describe() const {
  return text(name(), kNames[static_cast<int>(algorithm)].second,
              bands > 1 ? text(", ", bands, " side by side") : "",
              delegated ? ", one kernel per GPU" : "", legs > 0 ? ", burst" : "", ", ", channels,
              " x ", chunk_bytes, " bytes");
}

}  // namespace gpucoll
