// Hierarchy. A plan among nodes becomes a plan among ranks: member j of each node plays the node on
// rail j, for its share of the data. Where the node would read its input, that member reduces what
// the others send it, and where the node would write its output, it sends that to them. So a byte
// leaves a node no more often than it would leave a lone rank, and every member's NIC carries some.
#pragma once

#include "core/algorithms/task.hpp"

namespace gpucoll {

/// `among_nodes` builds a node's plan. There, scratch stands for the output of the rail's member
/// alone, at the same offset, and a peer past the last node for the rail's collnet.
void build_on_rails(void (*among_nodes)(const Task&, Plan&), const Task& task, Plan& plan);

/// The same, with the switch reducing and copying within each node. The nodes must be of one size,
/// and the rails share the task's bands.
void build_on_switched_rails(void (*among_nodes)(const Task&, Plan&), const Task& task, Plan& plan);

}  // namespace gpucoll
