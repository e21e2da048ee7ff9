#include "transports/p2p/peer_access.hpp"

#include <random>

#include "transports/node_links.hpp"
#include "util/error.hpp"

namespace gpucoll {
namespace {

struct Results {
  uint64_t written;
  uint64_t token;
  uint64_t read_back;
};

Transfer copy_of_word(const uint64_t* from, const uint64_t* to) {
  Transfer transfer{};
  transfer.from.origin = reinterpret_cast<uintptr_t>(from);
  transfer.to.origin = reinterpret_cast<uintptr_t>(to);
  transfer.end = transfer.element_bytes = transfer.unit = sizeof(uint64_t);
  return transfer;
}

}  // namespace

std::optional<bool> AccessResults::find(uint64_t key) const {
  const std::span entries(entries_, published(count_, kCapacity));
  const auto found = std::ranges::find(entries, key, &Entry::key);
  if (found != entries.end()) return found->reachable;
  return entries.size() == kCapacity ? std::optional(false) : std::nullopt;
}

void AccessResults::add(uint64_t key, bool reachable) {
  if (find(key).has_value()) return;
  const uint32_t count = count_.load(std::memory_order_relaxed);
  entries_[count] = {key, reachable};
  count_.store(count + 1, std::memory_order_release);  // pairs with `find` on the peers
}

PeerAccess::PeerAccess(Device& device, int rank_on_node, int ranks_on_node)
    : device_(device),
      rank_on_node_(rank_on_node),
      words_(device.allocate((1 + ranks_on_node) * sizeof(uint64_t))),
      results_(device.allocate_pinned(sizeof(Results))) {
  std::random_device random;
  const uint64_t token = std::uniform_int_distribution<uint64_t>(1)(random);
  const auto words = reinterpret_cast<uintptr_t>(words_.get());
  const Copy2d upload{words, reinterpret_cast<uintptr_t>(&token), sizeof token};
  device.copy_now({&upload, 1});
  try {
    target_ = {device.share({.base = words}), token};
  } catch (const Error&) {
    // The token stays zero, so peers fall back to links in pinned host memory.
  }
}

void PeerAccess::require(const Target& peer) {
  if (peer.token == 0) throw Error(Error::Kind::device, "cuIpcGetMemHandle failed on that peer");
  if (peer.token == target_.token || passed_.contains(peer.token)) return;
  const Storage mapping = device_.map(peer.handle, nullptr);
  const auto* token = reinterpret_cast<const uint64_t*>(mapping.get());
  const uint64_t* own_word = token + 1 + rank_on_node_;
  Results& results = *new (results_.get()) Results{target_.token, 0, 0};

  // Kernels make these accesses, since a copy engine may take another path. Each access is a
  // separate launch, so that the final read cannot be served from a cache.
  for (const Transfer& transfer :
       {copy_of_word(token, &results.token), copy_of_word(&results.written, own_word),
        copy_of_word(own_word, &results.read_back)})
    device_.copy({&transfer, 1}, Stream::unordered);
  wait_for(device_.mark(Stream::unordered));

  if (results.token != peer.token || results.read_back != results.written) {
    throw Error(Error::Kind::device,
                "the mapping opens, but {} do not reach the peer's memory. PCIe ACS or the IOMMU "
                "is the usual cause: turn ACS off, or put the IOMMU in passthrough mode",
                results.token != peer.token ? "reads" : "writes");
  }
  passed_[peer.token] = mapping;
}

}  // namespace gpucoll
