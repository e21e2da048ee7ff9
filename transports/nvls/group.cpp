#include "transports/nvls/group.hpp"

#include <algorithm>

#include "kernels/program/program.hpp"

namespace gpucoll {
namespace {

/// What a member keeps in device memory for its kernels.
struct OnDevice {
  NvlsBuffer views;
  ChannelEnd own_signals[kMaxChannels];
};

}  // namespace

MulticastGroup::MulticastGroup(Device& device,
                               const std::function<std::unique_ptr<MulticastObject>()>& make,
                               uint64_t key, MulticastTable& own,
                               std::vector<const MulticastTable*> members)
    : device_(device),
      key_(key),
      members_(std::move(members)),
      index_(static_cast<int>(std::ranges::find(members_, &own) - members_.begin())) {
  const auto free = std::ranges::find(own.entries, uint64_t{0}, [](const auto& entry) {
    return entry.group.load(std::memory_order_relaxed);
  });
  if (free == std::end(own.entries)) {
    error_message_ =
        fmt::format("its GPU is in {} multicast groups already", MulticastTable::kCapacity);
    return;
  }
  entry_ = free;
  entry_->group.store(key, std::memory_order_release);  // pairs with `stage_of`
  try {
    object_ = make();
  } catch (const Error& error) {
    fail(error);
  }
}

NvlsHandle MulticastGroup::nvls_buffer() const {
  if (!nvls_buffer_) return {};
  auto* memory = reinterpret_cast<OnDevice*>(nvls_buffer_.get());
  return {&memory->views, views_.all == 0, memory->own_signals};
}

void MulticastGroup::fail(const Error& error) {
  error_message_ = error.what();
  reach(Stage::failed);
}

const MulticastTable::Entry* MulticastGroup::entry_of(int member) const {
  for (const MulticastTable::Entry& entry : members_[member]->entries) {
    if (entry.group.load(std::memory_order_relaxed) == key_) return &entry;
  }
  return nullptr;
}

MulticastGroup::Stage MulticastGroup::stage_of(int member) const {
  // Fullness is read before the search, since this group may itself fill the table meanwhile.
  const bool full = members_[member]->entries[MulticastTable::kCapacity - 1].group.load(
                        std::memory_order_acquire) != 0;
  const MulticastTable::Entry* entry = entry_of(member);
  if (entry == nullptr) return full ? Stage::failed : Stage::begun;
  return entry->stage.load(std::memory_order_acquire);  // pairs with `reach`
}

void MulticastGroup::reach(Stage stage) { entry_->stage.store(stage, std::memory_order_release); }

MulticastGroup::State MulticastGroup::advance() {
  while (state_ == State::pending) {
    std::vector<Stage> stages;
    for (int member = 0; member < std::ssize(members_); ++member)
      stages.push_back(stage_of(member));
    const auto [minimum, maximum] = std::ranges::minmax(stages);
    if (maximum >= Stage::failed) return tear_down(stages);
    if (minimum == Stage::tested) return state_ = State::ready;
    if (minimum < stages[index_]) break;

    const auto next = static_cast<Stage>(static_cast<int>(minimum) + 1);
    try {
      device_.within([&] { run(next); });
      reach(next);
    } catch (const Error& error) {
      fail(error);
    }
  }
  return state_;
}

std::vector<IpcHandle> MulticastGroup::addresses() const {
  std::vector<IpcHandle> all;
  for (int member = 0; member < std::ssize(members_); ++member)
    all.push_back(entry_of(member)->address);
  return all;
}

void MulticastGroup::run(Stage stage) {
  switch (stage) {
    case Stage::opened: entry_->address = object_->open(); break;
    case Stage::created:
      if (index_ == 0) object_->create(addresses());
      break;
    case Stage::joined: return object_->join(addresses());
    case Stage::bound:
      views_ = object_->bind();
      nvls_buffer_ = device_.allocate(sizeof(OnDevice));
      device_.zero(nvls_buffer_.get(), sizeof(OnDevice));
      return device_.upload(nvls_buffer_.get(), std::as_bytes(std::span(&views_, 1)),
                            Stream::unordered);
    case Stage::filled:
      return test_.emplace(device_, nvls_buffer(), index_, members_.size()).fill();
    case Stage::reduced: return test_.value().reduce_and_multicast();
    default: return test_.value().check_multicasts();
  }
}

/// A member keeps its memory until all members have stopped, since their self-tests access it.
MulticastGroup::State MulticastGroup::tear_down(const std::vector<Stage>& stages) {
  if (stages[index_] < Stage::failed) reach(Stage::abandoned);
  if (std::ranges::min(stages) < Stage::failed) return state_;
  if (std::ranges::find(stages, Stage::failed) != stages.begin() + index_) error_message_.clear();
  object_.reset();
  nvls_buffer_.reset();
  return state_ = State::failed;
}

}  // namespace gpucoll
