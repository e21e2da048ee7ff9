#include "engine/roster.hpp"

#include <iomanip>

#include "kernels/error.hpp"
#include "transports/ucx/proxy.hpp"

namespace gpucoll {
namespace {

/// Enough blocks to fill NVLink. The rest of a GPU that a rank has to itself stays the
/// application's.
constexpr int kLinkChannels = 32;

}  // namespace

Roster::Roster(std::vector<const Card*> cards, std::span<const int> locals, int sharers,
               int ranks_on_node, const gpucoll_settings& settings)
    : cards_(std::move(cards)),
      locals_(locals),
      sharers_(sharers),
      p2p_level_(static_cast<Distance>(settings.p2p_level)) {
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
      if (cards_[other] != nullptr) farthest_ = std::max(farthest_, distance(rank, other));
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
  if (settings.gpu_sharing != GPUCOLL_SHARING_AUTO) {
    concurrent = settings.gpu_sharing == GPUCOLL_SHARING_CONCURRENT;
  }
  const bool full_mesh = farthest_ <= Distance::nvlink && all_near();

  const int resident = std::max(1, multiprocessors / std::max(most_sharers, sharers));
  hardware_ = {.max_channels = on_one_gpu() ? resident : std::min(resident, kLinkChannels),
               .leader_channels = multiprocessors,
               .flagged_channels = Fabric::flagged_channels(ranks_on_node),
               .bulk_bytes = Fabric::kBulkBytes,
               .flagged_links = Proxy::kFlaggedLinks,
               .arena_bytes = Proxy::kArenaBytes,
               .time_sliced = most_sharers > 1 && !concurrent,
               .whole_lines = (whole_lines && full_mesh) || on_one_gpu(),
               .full_mesh = full_mesh};
  if (leaders_.size() > 2) find_ring();
}

void Roster::find_ring() {
  std::vector<const Site*> sites;
  for (const Card* card : cards_) {
    if (card == nullptr) return;  // only an exchange has idle ranks, and it needs no ring
    sites.push_back(&card->site);
  }
  for (const int rank : order_ring(sites)) ring_.push_back(locals_[rank]);
}

/// The partitions of one GPU have one site, and are not one GPU.
Distance Roster::distance(int rank, int other) const {
  if (share_gpu(rank, other)) return Distance::none;
  return std::max(Distance::nvlink, gpucoll::distance(cards_[rank]->site, cards_[other]->site));
}

bool Roster::near(int rank, int other) const {
  return all_near() || distance(rank, other) <= p2p_level_;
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
      if (share_gpu(leader, rank)) out << ' ' << locals_[rank];
    }
    out << "; ";
  }
  out << (hardware_.time_sliced ? "kernels take turns" : "kernels run together") << ", "
      << (hardware_.full_mesh ? "full mesh" : "no full mesh") << ", up to "
      << hardware_.max_channels << " channels";
  if (leaders_.size() > 1) out << "; the farthest GPUs are joined by " << name_of(farthest_);
  if (!all_near()) out << ", and use host memory beyond " << name_of(p2p_level_);
  if (!ring_.empty()) out << "; ring";
  for (const int rank : ring_) out << ' ' << rank;
  return out.str();
}

}  // namespace gpucoll
