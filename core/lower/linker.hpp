// Gives a plan its links: to the ranks of this node, and through a proxy to those of others.
#pragma once

#include "core/context/team.hpp"
#include "core/lower/binder.hpp"

namespace gpucoll {

class Linker : public Addresses {
 public:
  Link link(int peer, Protocol protocol) override;
  void note(int peer, bool receives, const BoundStep& step) final;

 protected:
  /// What the proxy will have to do is added to `flows`.
  Linker(const Team& team, const Route& route, std::vector<Flow>& flows)
      : team_(team), route_(route), flows_(flows) {}

  virtual Link local_link(int index, Protocol protocol) = 0;
  virtual Proxy& proxy_to(uint64_t peer) = 0;

 private:
  const Team& team_;
  const Route& route_;
  std::vector<Flow>& flows_;
};

/// Whether what a route's kernel writes to its links may lie outside its GPU. A proxy resets a
/// link's counters for the next call, so no write to them may still be under way either.
inline bool leaves_gpu(const Route& route, const NodeMap& node_map, TransportKind transport) {
  return route.spans_nodes || route.multicasts() || transport == TransportKind::shm ||
         !node_map.all_near() || (route.zero_copy() && !node_map.on_one_gpu());
}

}  // namespace gpucoll
