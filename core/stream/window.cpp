#include "core/stream/window.hpp"

#include "core/call/placement.hpp"
#include "core/stream/dispatch.hpp"

namespace gpucoll {
namespace {

/// The self-test of NVLS needs this much room.
constexpr uint64_t kMinBoundBytes = 64 * kKiB;

MulticastTable* table_in(const Segment& segment) {
  return reinterpret_cast<MulticastTable*>(segment.memory.get());
}

}  // namespace

Window::Window(const StreamComm& comm, Source source, void* base, uint64_t bytes)
    : CollectiveSetup(comm.team(), bytes),
      comm_(comm),
      source_(source),
      base_(reinterpret_cast<uintptr_t>(base)),
      bytes_(bytes) {}

void Window::describe(CallDescriptor& descriptor) {
  if (bytes_ == 0) throw Error(Error::Kind::argument, "a window cannot be empty");
  if (source_ == Source::multicast) {
    segment_ = Segment::create(sizeof(MulticastTable));
    descriptor.segment = segment_.id;
    return;
  }
  Device& device = comm_.resources().device_context().device();
  if (source_ == Source::allocation) {
    memory_.push_back(device.keep_until_idle(device.allocate(bytes_)));
    base_ = reinterpret_cast<uintptr_t>(memory_.back().get());
  }
  Allocation home = process_.backend->locate(reinterpret_cast<const void*>(base_));
  if (home.context != comm_.context() ||
      (home.shareable && bytes_ > home.base + home.bytes - base_)) {
    throw Error(Error::Kind::argument,
                "a window must lie in one allocation on the communicator's GPU");
  }
  const Range range{base_, base_ + bytes_};
  if (std::ranges::any_of(comm_.windows,
                          [&](const auto& other) { return other->overlaps(range); })) {
    throw Error(Error::Kind::argument, "a window overlaps another");
  }
  home_ = home;
  const bool reachable = comm_.transport() == TransportKind::p2p && comm_.node_map().all_near() &&
                         (!team_.spans_nodes() || team_.cluster().widest() > 1);
  if (!reachable || process_.settings.zero_copy == 0) return;
  home = widen_for_peers(*process_.backend, home, range);
  for (uintptr_t next = base_; home.has_shareable_handles && next < range.end;) {
    const Allocation& part =
        parts_.emplace_back(process_.backend->locate_exportable(next, next + 1));
    if (!part.shareable) throw Error(Error::Kind::argument, "a window's memory has been freed");
    next = part.base + part.bytes;
  }
  if (home.shareable)
    lease_ = process_.exports().export_allocation(device, home, Exports::Claim::unbounded);
  if (lease_) {
    descriptor.input = {home.id, base_ - home.base, *lease_, 0};
  } else {
    process_.log.warn_once("window",
                           "rank {} has a window that peers cannot map, so it is not zero-copy. "
                           "Take its memory from cudaMalloc or gpucoll_window_allocate, or create "
                           "it with a shareable handle type.",
                           process_.job.rank);
  }
}

bool Window::lies_in(const Allocation& home, const Range& range) const {
  if (source_ != Source::application) return true;
  // Each part of a reservation has an id of its own, and only an export depends on those parts.
  if (parts_.empty()) return home.id == home_.id || !(home.shareable || home_.shareable);
  const auto is_before = [&](const Allocation& part) {
    return part.base + part.bytes <= range.begin;
  };
  for (auto part = std::ranges::partition_point(parts_, is_before);
       part != parts_.end() && part->base < range.end; ++part) {
    if (process_.backend->locate_exportable(part->base, part->base + 1).id != part->id)
      return false;
  }
  return true;
}

std::optional<Status> Window::try_set_up(std::span<CallDescriptor* const> descriptors,
                                         Capabilities& capabilities) {
  if (source_ == Source::multicast) return bind(descriptors);
  views_.clear();
  const bool all_export = std::ranges::all_of(descriptors, [](const CallDescriptor* descriptor) {
    return descriptor->input.allocation != 0;
  });
  capabilities.mappable &= all_export && capabilities.fallback < Status::no_zero_copy;
  return capabilities.mappable ? map(descriptors) : Status::ready;
}

Status Window::map(std::span<CallDescriptor* const> descriptors) {
  const Block whole{0, bytes_, 0};
  try {
    for (int index = 0; index < std::ssize(descriptors); ++index) {
      if (index == team_.index()) {
        views_.push_back(base_ + home_.alias);
        continue;
      }
      const BufferExport& exported = descriptors[index]->input;
      const Storage& mapping =
          memory_.emplace_back(comm_.resources().device_context().imports().open(
              team_.shm(index), exported, {&whole, 1}));
      views_.push_back(reinterpret_cast<uintptr_t>(mapping.get()) + exported.offset);
    }
  } catch (const Error& error) {
    process_.log.warn_once("window",
                           "rank {} cannot map a peer's window ({}), so it is not zero-copy.",
                           process_.job.rank, error.what());
    return Status::no_zero_copy;
  }
  return Status::ready;
}

std::optional<Status> Window::bind(std::span<CallDescriptor* const> descriptors) {
  if (!group_) {
    std::vector<const MulticastTable*> members;
    for (const CallDescriptor* descriptor : descriptors) {
      members.push_back(table_in(
          descriptor->segment == segment_.id
              ? segment_
              : peers_.emplace_back(Segment::attach(descriptor->segment, sizeof(MulticastTable)))));
    }
    group_ = join_multicast(comm_.resources().device_context().device(), process_.settings,
                            comm_.node_map(), *table_in(segment_), members,
                            round_up(bytes_, kMinBoundBytes));
  }
  const MulticastGroup::State state = process_.set_up(*group_);
  if (state == MulticastGroup::State::pending) return std::nullopt;
  if (state == MulticastGroup::State::ready) base_ = group_->views().own;
  return Status::ready;
}

uintptr_t make_window(Progress& progress, StreamComm& comm, Window::Source source, void* base,
                      size_t bytes) {
  std::unique_lock lock(progress.process().mutex);
  const auto window = std::make_shared<Window>(comm, source, base, bytes);
  lock.unlock();
  await_setup(progress, *window);
  const std::lock_guard planning(comm.resources().mutex);
  if (window->base() != 0) comm.windows.push_back(window);
  return window->base();
}

void release_window(StreamComm& comm, const void* base) {
  const std::lock_guard lock(comm.resources().mutex);
  const auto window =
      std::ranges::find(comm.windows, reinterpret_cast<uintptr_t>(base), &Window::base);
  if (window == comm.windows.end())
    throw Error(Error::Kind::argument, "no window of this communicator begins there");
  comm.resources().wait_until_drained();
  comm.windows.erase(window);
  comm.resources().device_context().device().reclaim();
}

}  // namespace gpucoll
