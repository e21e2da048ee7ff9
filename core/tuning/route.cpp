#include "core/tuning/route.hpp"

#include <numeric>

#include "core/tuning/override.hpp"
#include "util/error.hpp"

namespace gpucoll {
namespace {

struct Naming {
  gpucoll_algorithm family;  ///< as statistics name it
  const char* detail = "";
  gpucoll_algorithm alone = family;  ///< what asks for no other with a plan for the same call
};

Naming naming(Algorithm algorithm) {
  switch (algorithm) {
    case Algorithm::ring:
    case Algorithm::rings: return {GPUCOLL_ALGORITHM_RING};
    case Algorithm::tree:
    case Algorithm::double_tree: return {GPUCOLL_ALGORITHM_TREE};
    case Algorithm::one_shot:
      return {GPUCOLL_ALGORITHM_DIRECT, ", one-shot", GPUCOLL_ALGORITHM_ONE_SHOT};
    case Algorithm::two_shot:
      return {GPUCOLL_ALGORITHM_DIRECT, ", two-shot", GPUCOLL_ALGORITHM_TWO_SHOT};
    case Algorithm::zero_copy:
      return {GPUCOLL_ALGORITHM_DIRECT, ", zero-copy", GPUCOLL_ALGORITHM_ZERO_COPY};
    case Algorithm::delegated:
      return {GPUCOLL_ALGORITHM_DIRECT, ", zero-copy, one kernel per GPU",
              GPUCOLL_ALGORITHM_DELEGATED};
    case Algorithm::nvls: return {GPUCOLL_ALGORITHM_NVLS};
    case Algorithm::nvls_zero_copy: return {GPUCOLL_ALGORITHM_NVLS, ", zero-copy"};
    case Algorithm::chain: return {GPUCOLL_ALGORITHM_RING, ", in rank order"};
    case Algorithm::nvls_tree: return {GPUCOLL_ALGORITHM_NVLS_TREE};
    case Algorithm::hierarchical: return {GPUCOLL_ALGORITHM_HIERARCHICAL};
    case Algorithm::gathered: return {GPUCOLL_ALGORITHM_HIERARCHICAL, ", gathered by node"};
    case Algorithm::doubling: return {GPUCOLL_ALGORITHM_LOGARITHMIC, ", recursive doubling"};
    case Algorithm::bruck: return {GPUCOLL_ALGORITHM_LOGARITHMIC, ", Bruck"};
    case Algorithm::collnet_direct: return {GPUCOLL_ALGORITHM_COLLNET_DIRECT};
    case Algorithm::collnet_chain: return {GPUCOLL_ALGORITHM_COLLNET_CHAIN};
  }
  return {GPUCOLL_ALGORITHM_AUTO};
}

gpucoll_protocol naming(Protocol protocol) {
  return static_cast<gpucoll_protocol>(GPUCOLL_PROTOCOL_SIMPLE + static_cast<int>(protocol));
}

}  // namespace

bool Override::names(Algorithm candidate) const {
  // One job script may serve communicators on one node and on several.
  if (algorithm == GPUCOLL_ALGORITHM_NVLS || algorithm == GPUCOLL_ALGORITHM_NVLS_TREE) {
    return is_nvls(candidate);
  }
  return algorithm == naming(candidate).family || algorithm == naming(candidate).alone;
}

Override override_for(const Method& method) {
  return {naming(method.algorithm).alone, naming(method.protocol), method.max_channels,
          method.max_chunk_bytes};
}

const char* nvls_obstacle(const SelectionKey& selection) {
  const Cluster& cluster = *selection.cluster;
  const Links& links = selection.hardware.links;
  if (cluster.rails() < 2) return "a node has only one rank";
  if (!links.multicast) return "not every GPU has multicast";
  if (cluster.rails() != cluster.widest()) return "the nodes have different numbers of ranks";
  if (links.channels < cluster.widest()) return "there are fewer channels than a node has ranks";
  if (selection.in_rank_order) return "the sum must be in rank order";
  return selection.suits_switch ? nullptr : "the switch lacks this operation on this type";
}

std::optional<Route> lay_out(Method method, const SelectionKey& selection) {
  if (!admits(method.algorithm, selection.pattern)) return std::nullopt;
  if (selection.in_rank_order ? !keeps_rank_order(method.algorithm, selection.ranks())
                              : method.algorithm == Algorithm::chain) {
    return std::nullopt;
  }
  if (is_nvls(method.algorithm) &&
      (method.protocol != Protocol::simple || nvls_obstacle(selection) != nullptr)) {
    return std::nullopt;
  }
  const Limits& limits = selection.limits;
  method.max_channels = std::max(method.max_channels, limits.min_channels);
  if (is_nvls(method.algorithm) && limits.max_nvls_channels > 0) {
    method.max_channels = std::min(method.max_channels, limits.max_nvls_channels);
  }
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
  return std::string(kAlgorithmNames[naming(algorithm).family]) + '/' +
         kProtocolNames[naming(protocol)];
}

std::string Route::describe() const {
  constexpr std::array kKernels = {"", ", ll_direct", ", ll_ring", ", static", ", pipelined", ""};
  return fmt::format("{}{}{}{}{}, {} x {} bytes{}", name(), naming(algorithm).detail,
                     ring_count > 1 ? fmt::format(", {} side by side", ring_count) : "",
                     kKernels.at(static_cast<int>(kernel)),
                     iterations > 1 ? fmt::format(" of {} iterations", iterations) : "", channels,
                     chunk_bytes,
                     cluster_size > 1 ? fmt::format(", clusters of {}", cluster_size) : "");
}

}  // namespace gpucoll
