#include "core/tuning/route.hpp"

#include <numeric>

#include "core/tuning/override.hpp"
#include "util/error.hpp"

namespace gpucoll {
namespace {

gpucoll_protocol parameter_value(Protocol protocol) {
  return static_cast<gpucoll_protocol>(GPUCOLL_PROTOCOL_SIMPLE + static_cast<int>(protocol));
}

}  // namespace

bool Override::names(Algorithm candidate) const {
  if (exact) return candidate == exact;
  // These two values are synonyms, since a job may have teams on one node and on several.
  if (algorithm == GPUCOLL_ALGORITHM_NVLS || algorithm == GPUCOLL_ALGORITHM_NVLS_TREE)
    return info_of(candidate).multicasts;
  return algorithm == info_of(candidate).family || algorithm == info_of(candidate).own_value;
}

Override override_for(const Method& method) {
  return {info_of(method.algorithm).own_value, parameter_value(method.protocol),
          method.max_channels, method.max_chunk_bytes, method.algorithm};
}

const char* nvls_obstacle(const SelectionKey& selection) {
  const Cluster& cluster = *selection.cluster;
  const Links& links = selection.hardware.links;
  if (cluster.rails() < 2) return "a node has only one rank";
  if (!links.multicast) return "not every GPU has multicast";
  if (cluster.rails() != cluster.widest()) return "the nodes have different numbers of ranks";
  if (selection.in_rank_order) return "the sum must be in rank order";
  return selection.suits_switch ? nullptr : "the switch lacks this operation on this type";
}

std::optional<Route> lay_out(Method method, const SelectionKey& selection) {
  const AlgorithmInfo& info = info_of(method.algorithm);
  if (!info.serves(selection.spans_nodes()) || !admits(info.id, selection.pattern) ||
      (selection.in_rank_order && !keeps_rank_order(info.id, selection.ranks()))) {
    return std::nullopt;
  }
  if (info.multicasts &&
      (method.protocol != Protocol::simple || nvls_obstacle(selection) != nullptr))
    return std::nullopt;
  const Limits& limits = selection.limits;
  if (limits.cluster_size > 1 && method.max_channels > limits.cluster_size)
    method.max_channels -= method.max_channels % limits.cluster_size;
  method.max_channels = std::max(method.max_channels, limits.min_channels);
  if (info.multicasts && limits.max_nvls_channels > 0)
    method.max_channels = std::min(method.max_channels, limits.max_nvls_channels);
  std::optional route = selection.spans_nodes() ? lay_out_on_cluster(method, selection)
                                                : lay_out_on_node(method, selection);
  if (route && limits.cluster_size > 1)
    route->cluster_size = std::gcd(route->channels, limits.cluster_size);
  return route;
}

uint32_t Route::slot_bytes() const {
  const std::array<uint32_t, kProtocols> sizes = {chunk_bytes, kLlSlotBytes, kLl128SlotBytes};
  return sizes[static_cast<int>(protocol)];
}

std::string Route::name() const {
  return std::string(kAlgorithmNames[info_of(algorithm).family]) + '/' +
         kProtocolNames[parameter_value(protocol)];
}

std::string Route::describe() const {
  constexpr std::array kKernels = {"", ", ll_direct", ", ll_ring", ", static", ", pipelined", ""};
  const std::string_view label = info_of(algorithm).label;
  return fmt::format(
      "{}{}{}{}{}{}{}, {} x {} bytes{}", name(), label.empty() ? "" : ", ", label,
      ring_count > 1 && piece_bytes == 0 ? fmt::format(", {} side by side", ring_count) : "",
      local_zero_copy ? ", zero-copy in the node" : "", kKernels.at(static_cast<int>(kernel)),
      iterations > 1 ? fmt::format(" of {} iterations", iterations) : "", channels, chunk_bytes,
      cluster_size > 1 ? fmt::format(", clusters of {}", cluster_size) : "");
}

}  // namespace gpucoll
