// Binds a plan to addresses and links, which makes it a program.
#pragma once

#include "core/tuning/route.hpp"

namespace gpucoll {

class Addresses {
 public:
  virtual ~Addresses() = default;

  /// The address that the offset of an input or output operand is relative to.
  virtual uintptr_t base(const Operand& operand) = 0;
  /// The link to a peer, with slots for `protocol`. Across nodes, no other link shares the slots.
  virtual Link link(int peer, Protocol protocol) = 0;
  /// The peer whose link serves `peer`, which is another only if the two share a link.
  virtual int link_owner(int peer) { return peer; }
  /// On a route across nodes, this is called for each FIFO that a step receives from or sends to.
  virtual void note(int /*peer*/, bool /*receives*/, const BoundStep& /*step*/) {}
};

/// Fills in all of the program that follows from the plan, the route and the reduction. If the body
/// does not fit in the program, returns it, and the caller puts it where kernels can read it.
std::vector<Pack> bind(const Plan& plan, const Route& route, const Task& task, Addresses& addresses,
                       const Reduction& reduction, Program& program);

/// Joins the parts of a program's body. Returns the body if it does not fit in the program.
std::vector<Pack> write_body(std::initializer_list<std::span<const std::byte>> parts,
                             Program& program);

// The parts of `bind` for the LL kernels. Each returns false if the plan needs the executor.
bool bind_ll_direct(const Plan& plan, const Route& route, const Task& task, Addresses& addresses,
                    Program& program);
bool bind_ll_ring(const Plan& plan, const Route& route, Addresses& addresses, Program& program);

}  // namespace gpucoll
