#include "core/context/pml_mailbox.hpp"

#include <utility>

namespace gpucoll {
namespace {

/// Removes and returns the oldest entry with a tag. Returns null if there is none.
template <class Value>
Value take_oldest(std::multimap<uint64_t, Value>& entries, uint64_t tag) {
  const auto oldest = entries.lower_bound(tag);
  return oldest != entries.end() && oldest->first == tag ? entries.extract(oldest).mapped()
                                                         : nullptr;
}

}  // namespace

void PmlMailbox::queue(std::shared_ptr<Transfer> transfer) {
  const std::lock_guard lock(queue_mutex_);
  queued_.push_back(std::move(transfer));
  ++unfinished_;
}

void PmlMailbox::pump() {
  if (!is_busy() || pumping_.exchange(true, std::memory_order_acquire)) return;
  std::unique_lock lock(queue_mutex_);
  const std::vector queued = std::exchange(queued_, {});
  lock.unlock();
  for (const std::shared_ptr<Transfer>& transfer : queued) {
    if (transfer->state == Transfer::State::abandoned) {
      finish(*transfer, true);
    } else {
      transfer->sends ? start_send(transfer) : expect(transfer);
    }
  }
  for (auto next = inboxes_.begin(); next != inboxes_.end();) {
    auto& [member, inbox] = *next;
    read_headers(member, inbox);
    const bool is_idle = inbox.receives.empty() && inbox.claimed.empty() &&
                         inbox.request == nullptr && !inbox.has_header;
    next = is_idle ? inboxes_.erase(next) : std::next(next);
  }
  std::erase_if(started_, [&](Started& each) {
    if (!is_over(each.header, each.failed) || !is_over(each.chunk, each.failed)) return false;
    finish(*each.transfer, each.failed);
    return true;
  });
  pumping_.store(false, std::memory_order_release);
}

void PmlMailbox::start_send(const std::shared_ptr<Transfer>& transfer) {
  const auto& [sends, member, tag, data, owner, state] = *transfer;
  void* header = services_.pml.send(member, GPUCOLL_PML_HEADER, &tag, sizeof tag);
  void* chunk = header != nullptr
                    ? services_.pml.send(member, GPUCOLL_PML_CHUNK, data.data(), data.size())
                    : nullptr;
  started_.push_back({transfer, header, chunk, chunk == nullptr});
  ++sent_chunks_;
  sent_bytes_ += data.size();
}

/// Without a `claimed` chunk, this receives the peer's next one.
void PmlMailbox::start_receive(const std::shared_ptr<Transfer>& transfer, void* claimed) {
  const std::span data = transfer->data;
  void* chunk =
      claimed != nullptr
          ? services_.pml.receive_claimed(claimed, data.data(), data.size())
          : services_.pml.receive(transfer->member, GPUCOLL_PML_CHUNK, data.data(), data.size());
  started_.push_back({transfer, nullptr, chunk, chunk == nullptr});
}

void PmlMailbox::expect(const std::shared_ptr<Transfer>& transfer) {
  Inbox& inbox = inboxes_[transfer->member];
  if (void* claimed = take_oldest(inbox.claimed, transfer->tag))
    return start_receive(transfer, claimed);
  inbox.receives.emplace(transfer->tag, transfer);
}

/// A header is received only while a receive waits, so a job without failures leaves none posted.
void PmlMailbox::read_headers(uint64_t member, Inbox& inbox) {
  bool failed = false;
  while (!inbox.receives.empty()) {
    if (!inbox.has_header) {
      if (inbox.request == nullptr) {
        inbox.request =
            services_.pml.receive(member, GPUCOLL_PML_HEADER, &inbox.header, sizeof inbox.header);
      }
      failed = inbox.request == nullptr;
      if (!is_over(inbox.request, failed) || failed) break;
      inbox.has_header = true;
    }
    if (const std::shared_ptr transfer = take_oldest(inbox.receives, inbox.header)) {
      start_receive(transfer, nullptr);
    } else if (void* claimed = services_.pml.claim(member)) {
      inbox.claimed.emplace(inbox.header, claimed);
    } else {
      break;  // The chunk is still on its way, and later ones must not take its place.
    }
    inbox.has_header = false;
  }
  std::erase_if(inbox.receives, [&](const auto& entry) {
    const bool ends = failed || entry.second->state == Transfer::State::abandoned;
    if (ends) finish(*entry.second, true);
    return ends;
  });
}

bool PmlMailbox::is_over(void*& request, bool& failed) const {
  if (request == nullptr) return true;
  int error = 0;
  if (!services_.request.test(request, &error)) return false;
  services_.request.destroy(std::exchange(request, nullptr));
  failed = failed || error != 0;
  return true;
}

void PmlMailbox::finish(Transfer& transfer, bool failed) {
  transfer.state = failed ? Transfer::State::failed : Transfer::State::complete;
  --unfinished_;
}

}  // namespace gpucoll
