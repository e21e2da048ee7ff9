// Binds a plan to addresses and links, which makes it a program.
#pragma once

#include "core/tuning/route.hpp"

namespace gpucoll {

class Addresses {
 public:
  virtual ~Addresses() = default;

  /// What the offset of an input or output operand counts from.
  virtual uintptr_t base(const Operand& operand) = 0;
  /// The link to a peer, with the slots of `protocol`.
  /// Across nodes, they are this link's alone.
  virtual Link link(int peer, Protocol protocol) = 0;
  /// Is told of each step that receives from a peer or sends to it, across nodes.
  virtual void note(int /*peer*/, bool /*receives*/, const BoundStep& /*step*/) {}
};

/// Fills in all that follows from the plan, the route and the reduction. A body that is too long
/// for the program is returned, and the caller puts it where kernels can read it.
std::vector<Pack> bind(const Plan& plan, const Route& route, const Task& task, Addresses& addresses,
                       const Reduction& reduction, Program& program);

/// One for each pack of a chunk, in whole warps.
uint16_t threads_for(uint64_t chunk_bytes);

/// Joins the parts of a body, and returns it likewise.
std::vector<Pack> write_body(std::initializer_list<std::span<const std::byte>> parts,
                             Program& program);

}  // namespace gpucoll
