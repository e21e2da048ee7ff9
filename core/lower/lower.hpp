// Turns a call into the program that one rank's kernel runs. MPI calls, stream calls and the unit
// tests all come through `lower`, which has four steps:
//
//   1. select a route, from facts that all ranks share;
//   2. plan this rank's steps, with the route's algorithm;
//   3. connect to the peers that those steps name, and map their buffers;
//   4. bind the steps to addresses and links.
#pragma once

#include "core/context/node_map.hpp"
#include "core/lower/binder.hpp"
#include "core/tuning/choice.hpp"
#include "transports/ucx/flow.hpp"

namespace gpucoll {

inline TransportKind best_transport(Status fallback) {
  return fallback < Status::no_peer_memory ? TransportKind::p2p : TransportKind::shm;
}

/// The memory and links that `lower` asks its caller for. A method that fails throws `Error`.
class Resources {
 public:
  virtual ~Resources() = default;

  /// Returns a null buffer if NVLS cannot be set up, and nothing while the set-up is still going
  /// on.
  virtual std::optional<NvlsHandle> nvls_buffer(const Route& route) = 0;
  virtual uintptr_t scratch(uint64_t bytes) = 0;
  /// Returns the address that the offset of an input or output operand counts from.
  virtual uintptr_t base(const Operand& operand) = 0;
  /// Returns the link to a rank of this node, or nothing until that peer has asked for it too.
  virtual std::optional<Link> local_link(int index, TransportKind kind, Protocol protocol) = 0;
  /// Returns one of the program's links to other nodes.
  virtual Link remote_link(const LinkPlace& place, const Route& route) = 0;
  /// Returns the id by which the network knows a rank of another node.
  virtual uint64_t network_id(int rank) = 0;
  /// Returns the link through which a stock component reduces across nodes.
  virtual Link collnet_link(const Route& /*route*/, const Task& /*task*/) {
    throw std::logic_error("only a blocking MPI call can use a collnet");
  }
  /// Lets the caller add steps to a plan before it is bound.
  virtual void amend(const Route& /*route*/, Plan& /*plan*/) {}
  /// Returns true if the caller will carry the plan out by other means, and needs no program.
  virtual bool takes_over(const Route& /*route*/, const Plan& /*plan*/) { return false; }
};

struct LowerArgs {
  SelectionKey key;
  Override forced;
  RouteCache& route_cache;
  /// If this is set, it takes the place of the selection.
  std::optional<Route> route;
  /// Usually there is one task. Several are fused into one kernel, each on one channel. A rank with
  /// none only selects the route.
  std::span<const Task> tasks;
  Reduction reduction;
  const NodeMap& node_map;
  TransportKind transport;  ///< The best transport that the node's links may use.
};

struct Executable {
  Route route{};
  Program program{};
  std::vector<Pack> spilled_body{};  ///< The program's body, if it is too long to lie inline.
  std::vector<Flow> flows{};         ///< What the proxy must send and receive.
  std::vector<int> visitors{};       ///< Who may touch this rank's buffers, by index in the node.
};

/// The outcome of `lower`. Any status but `ready` and `again` is the fallback to vote for.
struct Lowered {
  Status status;
  std::string reason{};
};

/// Returns nothing while NVLS is being set up, and must then be called again. If that set-up fails,
/// it takes multicast out of `args.key`. Throws only for a setting that cannot work.
std::optional<Lowered> lower(LowerArgs& args, Resources& resources, Executable& executable);

/// Carries a fallback out of `Resources`. `lower` catches it.
struct Unavailable : std::runtime_error {
  Unavailable(Status fallback, const char* reason) : runtime_error(reason), fallback(fallback) {}
  Status fallback;
};

/// Runs `acquire`. If that fails, `lower` returns `fallback`.
template <class Acquire>
decltype(auto) or_fall_back(Status fallback, Acquire acquire) {
  try {
    return acquire();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::usage) throw;
    throw Unavailable(fallback, error.what());
  }
}

}  // namespace gpucoll
