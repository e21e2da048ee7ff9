// Finds out which pairs of a node's GPUs can use each other's memory. Each rank tests its own
// access and publishes the results. All ranks wait for all results, and so build the same node map.
#pragma once

#include "core/context/team.hpp"

namespace gpucoll {

/// Runs this rank's tests, and replaces `node_map` by the final one once all ranks have run theirs.
/// Returns false until then. `device_context` is null on a rank without data.
bool finish_node_map(const Team& team, DeviceContext* device_context,
                     std::shared_ptr<const NodeMap>& node_map);

}  // namespace gpucoll
