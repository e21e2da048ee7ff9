#include "core/control/shm_control.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <random>

#include "util/hash.hpp"

namespace gpucoll {
namespace {

/// Returns the same value for processes that share a node, a user, a kernel and an IPC namespace.
uint64_t identify_host(const std::string& node) {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat ipc {};
  stat("/proc/self/ns/ipc", &ipc);
  return mix(mix(std::hash<std::string>{}(boot + node), ipc.st_ino),
             mix(geteuid(), sizeof(ShmSegment)));
}

}  // namespace

ShmControl::ShmControl(const std::string& node) {
  std::random_device random;
  const uint64_t nonce = std::uniform_int_distribution<uint64_t>()(random);
  try {
    segment_ = Segment::create(sizeof(ShmSegment));
  } catch (const Error& error) {
    failure_ = error.what();
    segment_.memory = map_private(sizeof(ShmSegment));
  }
  address_ = {failure_.empty() ? identify_host(node) : nonce, nonce, segment_.id};
  own().nonce = nonce;
}

ShmSegment& ShmControl::attach(const ShmAddress& address) {
  if (address.nonce == address_.nonce) return own();
  auto found = peers_.find(address.nonce);
  if (found == peers_.end()) {
    const Segment segment = Segment::attach(address.segment, sizeof(ShmSegment));
    auto& shm = *reinterpret_cast<ShmSegment*>(segment.memory.get());
    if (shm.nonce != address.nonce)
      throw Error(Error::Kind::system, "a peer's shared memory has gone");
    shm.sees_devices = true;
    found = peers_.emplace(address.nonce, segment).first;
  }
  return *reinterpret_cast<ShmSegment*>(found->second.memory.get());
}

bool ShmControl::has_died(const ShmSegment& shm) const {
  const auto found = peers_.find(shm.nonce);
  return found != peers_.end() && found->second.creator > 0 &&
         kill(found->second.creator, 0) != 0 && errno == ESRCH && !shm.has_left;
}

Group* ShmControl::renew_group(uint64_t key) {
  auto found = groups_.find(key);
  if (found == groups_.end()) {
    ShmSegment& shm = own();
    const uint32_t count = shm.group_count.load(std::memory_order_relaxed);
    if (count == ShmSegment::kGroups) return nullptr;
    found = groups_.emplace(key, &shm.groups[count]).first;
    shm.groups[count].key = key;
    shm.group_count.store(count + 1, std::memory_order_release);  // pairs with `find_group`
  }
  Group& group = *found->second;
  for (auto& announced : group.announced) announced.store(0, std::memory_order_relaxed);
  group.graph.store(GraphState::unknown, std::memory_order_relaxed);
  group.turn = 0;
  group.generation.fetch_add(1, std::memory_order_release);  // pairs with `has_announced`
  return &group;
}

bool ShmControl::has_announced(const ShmSegment& shm, const Group* group, const CallId& call_id) {
  // A full segment will never have the group, so its owner leaves all such calls to stock.
  if (group == nullptr) {
    return published(shm.group_count, ShmSegment::kGroups) == ShmSegment::kGroups &&
           find_group(shm, call_id.team) == nullptr;
  }
  const uint64_t generation = group->generation.load(std::memory_order_acquire);
  if (generation != call_id.generation) return generation > call_id.generation;
  // Pairs with `Sequence::announce`, which comes after the descriptor if the call has one.
  return group->announced[call_id.sequence % kSequences].load(std::memory_order_acquire) >
         call_id.number;
}

bool ShmControl::has_announced(const CallId& call_id) const {
  const auto found = groups_.find(call_id.team);
  return has_announced(own(), found != groups_.end() ? found->second : nullptr, call_id);
}

const Group* ShmControl::find_group(const ShmSegment& shm, uint64_t key) {
  for (uint32_t i = published(shm.group_count, ShmSegment::kGroups); i-- > 0;) {
    if (shm.groups[i].key == key) return &shm.groups[i];
  }
  return nullptr;
}

CallDescriptor& ShmControl::allocate_descriptor() {
  ShmSegment& shm = own();
  if (free_descriptors_.empty()) reclaim_descriptors();
  if (!free_descriptors_.empty()) {
    CallDescriptor& descriptor = shm.descriptors[free_descriptors_.back()];
    free_descriptors_.pop_back();
    return descriptor;
  }
  const uint32_t count = shm.descriptor_count.load(std::memory_order_relaxed);
  if (count == ShmSegment::kDescriptors) {
    throw Error(Error::Kind::usage,
                "more than {} communicators and persistent requests have a collective pending",
                count);
  }
  shm.descriptor_count.store(count + 1, std::memory_order_relaxed);
  return shm.descriptors[count];
}

/// Every release store in this file pairs with the acquire load of the function that finds the
/// item.
void ShmControl::publish(const CallDescriptor& descriptor, uint64_t tag) const {
  own().tags[index_of(descriptor)].store(tag, std::memory_order_release);
}

void ShmControl::retire(const CallDescriptor& descriptor, uint32_t receipts) {
  retired_descriptors_.push_back({index_of(descriptor), receipts});
}

void ShmControl::reclaim_descriptors() {
  ShmSegment& shm = own();
  std::erase_if(retired_descriptors_, [&](const Retired& retired) {
    CallDescriptor& descriptor = shm.descriptors[retired.index];
    // Pairs with the peers' receipts, which follow their last reads.
    if (descriptor.receipts.load(std::memory_order_acquire) < retired.receipts) return false;
    shm.tags[retired.index].store(0, std::memory_order_relaxed);
    for (auto& vote : descriptor.votes) vote.store(0, std::memory_order_relaxed);
    descriptor.finished.store(false, std::memory_order_relaxed);
    descriptor.results.store(0, std::memory_order_relaxed);
    descriptor.wants_veto.store(false, std::memory_order_relaxed);
    descriptor.vetoed.store(false, std::memory_order_relaxed);
    descriptor.receipts.store(0, std::memory_order_relaxed);
    free_descriptors_.push_back(retired.index);
    return true;
  });
}

CallDescriptor* ShmControl::find_descriptor(ShmSegment& shm, uint64_t tag) {
  const uint32_t count = published(shm.descriptor_count, ShmSegment::kDescriptors);
  for (uint32_t i = 0; i < count; ++i) {
    if (shm.tags[i].load(std::memory_order_acquire) == tag) return &shm.descriptors[i];
  }
  return nullptr;
}

void ShmControl::publish(const ErrorRecord& record) const {
  ShmSegment& shm = own();
  const uint32_t count = shm.error_record_count.load(std::memory_order_relaxed);
  shm.error_records[count % ShmSegment::kErrorRecords] = record;
  shm.error_record_count.store(count + 1, std::memory_order_release);
}

/// The older half of the ring is not read, because its owner may be overwriting it.
const ErrorRecord* ShmControl::find_error_record(const ShmSegment& shm, uint64_t call) {
  const uint32_t count = shm.error_record_count.load(std::memory_order_acquire);
  for (uint32_t age = 1; age <= std::min(count, ShmSegment::kErrorRecords / 2); ++age) {
    const ErrorRecord& record = shm.error_records[(count - age) % ShmSegment::kErrorRecords];
    if (record.call == call) return &record;
  }
  return nullptr;
}

int ShmControl::add_peer_info(const DeviceInfo& device, const Site& site,
                              const Uplink& uplink) const {
  ShmSegment& shm = own();
  const uint32_t count = shm.peer_info_count.load(std::memory_order_relaxed);
  if (count == ShmSegment::kPeerInfos) {
    throw Error(Error::Kind::usage, "a process has had more than {} CUDA contexts", count);
  }
  shm.peer_infos[count].key = mix(shm.nonce, count);
  shm.peer_infos[count].device = device;
  shm.peer_infos[count].site = site;
  shm.peer_infos[count].uplink = uplink;
  shm.peer_info_count.store(count + 1, std::memory_order_release);
  return static_cast<int>(count);
}

}  // namespace gpucoll
