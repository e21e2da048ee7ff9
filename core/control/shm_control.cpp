#include "core/control/shm_control.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <random>

#include "util/hash.hpp"
#include "util/log.hpp"

namespace gpucoll {
namespace {

/// Equal for processes of one node and user, under one kernel, in one IPC namespace.
uint64_t identify_host(const std::string& node) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat ipc {};
  stat("/proc/self/ns/ipc", &ipc);
  return mix(mix(std::hash<std::string>{}(boot + node), ipc.st_ino), mix(geteuid(), sizeof(Page)));
}

uint64_t draw_nonce() {
  std::random_device random;
  return std::uniform_int_distribution<uint64_t>()(random);
}

Segment make_page(const std::string& node) {
  try {
    return Segment::create(sizeof(Page));
  } catch (const Error& error) {
    say("a rank on ", node, " has no shared memory (", error.what(),
        "). Its collectives will be much slower. Raise the limits that ipcs -l shows.");
    return {.memory = map_private(sizeof(Page))};
  }
}

}  // namespace

Board::Board(const std::string& node)
    : segment_(make_page(node)), address_{identify_host(node), draw_nonce(), segment_.id} {
  if (segment_.id < 0) address_.host = address_.nonce;  // it is a node of its own
  own().nonce = address_.nonce;
}

Page& Board::attach(const PageAddress& address) {
  if (address.nonce == address_.nonce) return own();
  auto found = peers_.find(address.nonce);
  if (found == peers_.end()) {
    const Segment segment = Segment::attach(address.segment, sizeof(Page));
    if (reinterpret_cast<const Page*>(segment.memory.get())->nonce != address.nonce) {
      throw Error(Error::Kind::system, "a peer's shared memory has gone");
    }
    reinterpret_cast<Page*>(segment.memory.get())->sees_devices = true;
    found = peers_.emplace(address.nonce, segment).first;
  }
  return *reinterpret_cast<Page*>(found->second.memory.get());
}

bool Board::has_died(const Page& page) const {
  const auto found = peers_.find(page.nonce);
  return found != peers_.end() && found->second.creator > 0 &&
         kill(found->second.creator, 0) != 0 && errno == ESRCH;
}

Group* Board::renew_group(uint64_t key) {
  if (!has_page()) return nullptr;
  auto found = groups_.find(key);
  if (found == groups_.end()) {
    Page& page = own();
    const uint32_t count = page.group_count.load(std::memory_order_relaxed);
    if (count == Page::kGroups) return nullptr;
    found = groups_.emplace(key, &page.groups[count]).first;
    page.groups[count].key = key;
    page.group_count.store(count + 1, std::memory_order_release);  // pairs with `find_group`
  }
  Group& group = *found->second;
  for (auto& announced : group.announced) announced.store(0, std::memory_order_relaxed);
  group.graph.store(GraphState::unknown, std::memory_order_relaxed);
  group.generation.fetch_add(1, std::memory_order_release);  // pairs with `has_announced`
  return &group;
}

bool Board::has_announced(const Page& page, const Group* group, const Turn& turn) {
  if (group == nullptr) {
    return published(page.group_count, Page::kGroups) == Page::kGroups &&
           find_group(page, turn.team) == nullptr;
  }
  const uint64_t generation = group->generation.load(std::memory_order_acquire);
  if (generation != turn.generation) return generation > turn.generation;
  // Pairs with `Lane::announce`, which follows the post if there is one.
  return group->announced[turn.lane % kLanes].load(std::memory_order_acquire) > turn.number;
}

bool Board::has_announced(const Turn& turn) const {
  const auto found = groups_.find(turn.team);
  return has_announced(own(), found != groups_.end() ? found->second : nullptr, turn);
}

const Group* Board::find_group(const Page& page, uint64_t key) {
  for (uint32_t i = published(page.group_count, Page::kGroups); i-- > 0;) {
    if (page.groups[i].key == key) return &page.groups[i];
  }
  return nullptr;
}

Post& Board::draft() {
  Page& page = own();
  if (free_posts_.empty()) reclaim_posts();
  if (!free_posts_.empty()) {
    Post& post = page.posts[free_posts_.back()];
    free_posts_.pop_back();
    return post;
  }
  const uint32_t count = page.post_count.load(std::memory_order_relaxed);
  if (count == Page::kPosts) {
    throw Error(Error::Kind::usage, "more than ", count,
                " communicators and persistent requests have a collective pending");
  }
  page.post_count.store(count + 1, std::memory_order_relaxed);
  return page.posts[count];
}

void Board::publish(const Post& post, uint64_t tag) const {
  own().tags[index_of(post)].store(tag, std::memory_order_release);  // pairs with `find_post`
}

void Board::retire(const Post& post, uint32_t receipts) {
  retired_posts_.push_back({index_of(post), receipts});
}

void Board::reclaim_posts() {
  Page& page = own();
  std::erase_if(retired_posts_, [&](const Retired& retired) {
    Post& post = page.posts[retired.index];
    // Pairs with the peers' receipts, which follow their last reads.
    if (post.receipts.load(std::memory_order_acquire) < retired.receipts) return false;
    page.tags[retired.index].store(0, std::memory_order_relaxed);
    for (auto& vote : post.votes) vote.store(0, std::memory_order_relaxed);
    post.finished.store(false, std::memory_order_relaxed);
    post.results.store(0, std::memory_order_relaxed);
    post.receipts.store(0, std::memory_order_relaxed);
    free_posts_.push_back(retired.index);
    return true;
  });
}

Post* Board::find_post(Page& page, uint64_t tag) {
  const uint32_t count = published(page.post_count, Page::kPosts);
  for (uint32_t i = 0; i < count; ++i) {
    if (page.tags[i].load(std::memory_order_acquire) == tag) return &page.posts[i];
  }
  return nullptr;
}

void Board::pin(const Notice& notice) const {
  Page& page = own();
  const uint32_t count = page.notice_count.load(std::memory_order_relaxed);
  page.notices[count % Page::kNotices] = notice;
  page.notice_count.store(count + 1, std::memory_order_release);  // pairs with `find_notice`
}

/// The older half of the ring is not read, since it may be being overwritten.
const Notice* Board::find_notice(const Page& page, uint64_t call) {
  const uint32_t count = page.notice_count.load(std::memory_order_acquire);
  for (uint32_t age = 1; age <= std::min(count, Page::kNotices / 2); ++age) {
    const Notice& notice = page.notices[(count - age) % Page::kNotices];
    if (notice.call == call) return &notice;
  }
  return nullptr;
}

int Board::add_card(const DeviceInfo& device, const Site& site, int nic_rate) const {
  Page& page = own();
  const uint32_t count = page.card_count.load(std::memory_order_relaxed);
  if (count == Page::kCards) {
    throw Error(Error::Kind::usage, "a process has had more than ", count, " CUDA contexts");
  }
  page.cards[count].key = mix(page.nonce, count);
  page.cards[count].device = device;
  page.cards[count].site = site;
  page.cards[count].nic_rate = nic_rate;
  page.card_count.store(count + 1, std::memory_order_release);  // pairs with `for_each_peer_card`
  return static_cast<int>(count);
}

}  // namespace gpucoll
