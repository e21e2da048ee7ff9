#include "engine/endpoint.hpp"

#include "kernels/error.hpp"
#include "transports/p2p/p2p.hpp"
#include "transports/shm/shm.hpp"
#include "transports/topology/rates.hpp"

namespace gpucoll {
namespace {

Error forbidden() { return Error(Error::Kind::device, "coll_gpucoll_fault forbids it"); }

}  // namespace

Endpoint::Endpoint(std::unique_ptr<Device> device, const Site& site, const Topology& topology,
                   Board& board, const gpucoll_settings& settings, int ranks_on_node)
    : device_(std::move(device)),
      topology_(topology),
      board_(board),
      settings_(settings),
      ranks_on_node_(ranks_on_node),
      card_index_(board.add_card(device_->info(), site, nic_rate(topology))),
      card_(board.own().cards[card_index_]),
      fabrics_{Fabric(std::make_unique<P2pTransport>(*device_), card_.key, card_.directories[0],
                      ranks_on_node),
               Fabric(std::make_unique<ShmTransport>(*device_), card_.key, card_.directories[1],
                      ranks_on_node)},
      imports_(*device_),
      pool_(*device_) {}

std::optional<Link> Endpoint::link(TransportKind kind, const Card& peer, Protocol protocol) {
  inject_fault(kind == TransportKind::p2p ? GPUCOLL_FAULT_MAP : GPUCOLL_FAULT_MAP_AND_PIN);
  const auto index = static_cast<size_t>(kind);
  return fabrics_[index].link({peer.key, peer.directories[index]}, protocol);
}

const Storage& Endpoint::import(const Page& owner, const Offer& offer) {
  inject_fault(GPUCOLL_FAULT_MAP);
  return imports_.open(owner, offer);
}

Proxy& Endpoint::proxy(Network& network) {
  inject_fault(GPUCOLL_FAULT_MAP_AND_PIN);
  if (!proxy_) proxy_.emplace(network, *device_, topology_, card_.site, settings_, ranks_on_node_);
  return *proxy_;
}

MulticastGroup& Endpoint::multicast(const Roster& roster) {
  const auto found = groups_.find(roster.key());
  if (found != groups_.end()) return found->second;

  // In an order that teams with the same endpoints agree on, whatever their ranks.
  std::vector<const Card*> cards(roster.cards().begin(), roster.cards().end());
  std::ranges::sort(cards, {}, &Card::key);
  std::vector<const Memberships*> members;
  for (const Card* card : cards) members.push_back(&card->memberships);
  const auto index = static_cast<int>(std::ranges::find(cards, &card_) - cards.begin());
  const auto make = [&] {
    if (settings_.fault == GPUCOLL_FAULT_MULTICAST) throw forbidden();
    inject_fault(GPUCOLL_FAULT_MAP);
    return settings_.nvls == GPUCOLL_NVLS_EMULATE
               ? make_emulated_multicast(*device_, index)
               : make_cuda_multicast(device_->info(), index, cards.size());
  };
  return groups_.try_emplace(roster.key(), *device_, make, roster.key(), card_.memberships, members)
      .first->second;
}

void Endpoint::inject_fault(gpucoll_fault least) const {
  if (settings_.fault >= least && settings_.fault != GPUCOLL_FAULT_MULTICAST) throw forbidden();
}

const Run* Endpoint::runs_of(const Piece& piece) const {
  if (!piece.datatype || piece.datatype->runs().size() == 1) return nullptr;
  return piece.datatype->runs_on(*device_, card_.key);
}

bool Endpoint::serves(const Allocation& home) {
  // An allocation of cudaMalloc's cannot outlive its context.
  if (home.shareable && home.id == last_served_) return true;
  if (!device_->alive()) return false;
  last_served_ = home.id;
  return true;
}

void Endpoint::retire() const { card_.gone.store(true, std::memory_order_relaxed); }

void Endpoint::tidy(std::vector<Storage>& garbage) {
  constexpr int kIdleTidies = 4;
  pool_.trim(kIdleTidies, garbage);
  imports_.sweep(garbage);

  sharers_ = 1;
  board_.for_each_peer_card([&](const Card& peer) {
    if (!peer.gone.load(std::memory_order_relaxed)) {
      sharers_ += peer.device.uuid == card_.device.uuid ? 1 : 0;
    } else if (queue_.empty()) {  // a queued call may still have to read what the peer sent
      for (Fabric& fabric : fabrics_) fabric.disconnect(peer.key, garbage);
    }
  });
}

}  // namespace gpucoll
