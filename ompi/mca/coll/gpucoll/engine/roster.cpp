#include "engine/roster.hpp"

#include <iomanip>

#include "kernels/error.hpp"

namespace gpucoll {
namespace {

/// Enough blocks to fill NVLink. The rest of a GPU that a rank has to itself stays the
/// application's.
constexpr int kLinkChannels = 32;

}  // namespace

Roster::Roster(std::vector<const Card*> cards, int sharers, int ranks_on_node,
               gpucoll_sharing sharing)
    : cards_(std::move(cards)), sharers_(sharers) {
  const int size = static_cast<int>(cards_.size());
  int multiprocessors = kMaxChannels;
  int most_sharers = 1;
  bool concurrent = true;
  bool whole_lines = true;
  for (int rank = 0; rank < size; ++rank) {
    if (cards_[rank] == nullptr) continue;
    const DeviceInfo& device = cards_[rank]->device;
    int earlier = 0;
    int on_gpu = 0;
    for (int other = 0; other < size; ++other) {
      if (!share_gpu(rank, other)) continue;
      ++on_gpu;
      earlier += other < rank ? 1 : 0;
    }
    if (earlier == 0) leaders_.push_back(rank);
    multiprocessors = std::min(multiprocessors, device.multiprocessors);
    most_sharers = std::max(most_sharers, on_gpu);
    concurrent = concurrent && (on_gpu == 1 || device.concurrent);
    whole_lines = whole_lines && device.whole_lines;
  }
  if (sharing != GPUCOLL_SHARING_AUTO) concurrent = sharing == GPUCOLL_SHARING_CONCURRENT;

  const int resident = std::max(1, multiprocessors / std::max(most_sharers, sharers));
  hardware_ = {.max_channels = on_one_gpu() ? resident : std::min(resident, kLinkChannels),
               .leader_channels = multiprocessors,
               .flagged_channels = Fabric::flagged_channels(ranks_on_node),
               .bulk_bytes = Fabric::kBulkBytes,
               .time_sliced = most_sharers > 1 && !concurrent,
               .whole_lines = whole_lines || on_one_gpu(),
               .full_mesh = whole_lines || on_one_gpu()};
}

Hardware Roster::hardware(TransportKind transport) const {
  Hardware result = hardware_;
  if (transport == TransportKind::shm) result.whole_lines = result.full_mesh = false;
  return result;
}

bool Roster::share_gpu(int rank, int other) const {
  return cards_[rank] != nullptr && cards_[other] != nullptr &&
         cards_[rank]->device.uuid == cards_[other]->device.uuid;
}

std::string Roster::describe() const {
  std::ostringstream out;
  for (const int leader : leaders_) {
    out << "GPU " << std::hex << std::setfill('0');
    for (const int byte : std::span(cards_[leader]->device.uuid).first(4)) {
      out << std::setw(2) << byte;
    }
    out << std::dec << " has ranks";
    for (int rank = leader; rank < std::ssize(cards_); ++rank) {
      if (share_gpu(leader, rank)) out << ' ' << rank;
    }
    out << "; ";
  }
  out << (hardware_.time_sliced ? "kernels take turns" : "kernels run together") << ", "
      << (hardware_.full_mesh ? "full mesh" : "no full mesh") << ", up to "
      << hardware_.max_channels << " channels";
  return out.str();
}

}  // namespace gpucoll
