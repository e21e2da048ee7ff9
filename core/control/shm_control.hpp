// The board: this process's page, and those of the peers that it has met.
#pragma once

#include "backends/cpu/segment.hpp"
#include "core/control/shm_segment.hpp"

namespace gpucoll {

struct PageAddress {
  uint64_t host;  ///< equal where processes are of one node, and can attach each other's segments
  uint64_t nonce;
  int segment;
};

class Board {
 public:
  explicit Board(const std::string& node);
  /// For a process that can have no device buffer. It has no page, and lists no group.
  Board() = default;

  [[nodiscard]] bool has_page() const { return segment_.memory != nullptr; }

  [[nodiscard]] const PageAddress& address() const { return address_; }
  [[nodiscard]] Page& own() const { return *reinterpret_cast<Page*>(segment_.memory.get()); }
  Page& attach(const PageAddress& address);
  /// It cannot tell for a process in another PID namespace.
  [[nodiscard]] bool has_died(const Page& page) const;

  /// Begins the next generation of a group. Null if there is no room for it, and all calls of its
  /// communicator then go to the stock component. Groups are never removed, since a rank on host
  /// buffers may have finished its last call and freed the communicator before a peer looks.
  Group* renew_group(uint64_t key);
  /// Null until the peer has made it.
  static const Group* find_group(const Page& page, uint64_t key);
  /// Whether the owner of a page has come to a call. `group` is what `find_group` has found there.
  static bool has_announced(const Page& page, const Group* group, const Turn& turn);
  /// The same for this process.
  [[nodiscard]] bool has_announced(const Turn& turn) const;

  /// A blank post, which peers cannot find until it is published.
  Post& draft();
  void publish(const Post& post, uint64_t tag) const;
  /// Frees a post once it has this many receipts.
  void retire(const Post& post, uint32_t receipts);
  static Post* find_post(Page& page, uint64_t tag);

  void pin(const Notice& notice) const;
  static const Notice* find_notice(const Page& page, uint64_t call);

  /// Lists a new endpoint, and returns the index of its card.
  int add_card(const DeviceInfo& device, const Site& site, int nic_rate) const;

  /// Calls `visit(card)` for each endpoint of the other processes.
  template <class Visit>
  void for_each_peer_card(Visit visit) const {
    for (const auto& [nonce, segment] : peers_) {
      const Page& page = *reinterpret_cast<const Page*>(segment.memory.get());
      const uint32_t count = published(page.card_count, Page::kCards);
      for (const Card& card : std::span(page.cards, count)) visit(card);
    }
  }

 private:
  struct Retired {
    uint32_t index;
    uint32_t receipts;
  };

  [[nodiscard]] uint32_t index_of(const Post& post) const { return &post - own().posts; }
  void reclaim_posts();

  Segment segment_;
  PageAddress address_{};
  std::unordered_map<uint64_t, Segment> peers_;
  std::unordered_map<uint64_t, Group*> groups_;
  std::vector<uint32_t> free_posts_;
  std::vector<Retired> retired_posts_;
};

}  // namespace gpucoll
