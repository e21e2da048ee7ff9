// An endpoint: all that a process keeps for one CUDA context. Every team on that context shares it.
#pragma once

#include "engine/board.hpp"
#include "engine/mappings.hpp"
#include "engine/piece.hpp"
#include "engine/pool.hpp"
#include "engine/roster.hpp"
#include "engine/run_queue.hpp"
#include "transports/ucx/proxy.hpp"

namespace gpucoll {

class Endpoint {
 public:
  Endpoint(std::unique_ptr<Device> device, const Site& site, const Topology& topology, Board& board,
           const gpucoll_settings& settings, int ranks_on_node);

  [[nodiscard]] Device& device() const { return *device_; }
  [[nodiscard]] int card_index() const { return card_index_; }
  /// The endpoints on this GPU, this one included, as last counted.
  [[nodiscard]] int sharers() const { return sharers_; }
  [[nodiscard]] const Site& site() const { return card_.site; }
  Pool& pool() { return pool_; }
  RunQueue& queue() { return queue_; }

  /// See `Fabric::link`.
  std::optional<Link> link(TransportKind kind, const Card& peer, Protocol protocol);
  const Storage& import(const Page& owner, const Offer& offer);

  /// The group of a roster's endpoints, of which this is one. Made on first use, as is the next.
  MulticastGroup& multicast(const Roster& roster);
  Proxy& proxy(Network& network);
  [[nodiscard]] bool has_proxy() const { return proxy_.has_value(); }

  /// Where kernels find the runs of a piece's datatype, if they need more than the first.
  const Run* runs_of(const Piece& piece) const;

  /// Whether its context is still the one that an allocation names.
  bool serves(const Allocation& home);
  /// Tells the peers that the context is gone.
  void retire() const;
  /// Finds what is no longer needed. Releasing it waits for kernels, so that is left to the caller.
  void tidy(std::vector<Storage>& garbage);

 private:
  void inject_fault(gpucoll_fault least) const;

  std::unique_ptr<Device> device_;
  const Topology& topology_;
  Board& board_;
  const gpucoll_settings& settings_;
  int ranks_on_node_;
  int card_index_;
  Card& card_;
  std::array<Fabric, kTransportKinds> fabrics_;
  std::unordered_map<uint64_t, MulticastGroup> groups_;
  std::optional<Proxy> proxy_;
  Imports imports_;
  Pool pool_;
  RunQueue queue_;
  int sharers_ = 1;
  uint64_t last_served_ = 0;
};

}  // namespace gpucoll
