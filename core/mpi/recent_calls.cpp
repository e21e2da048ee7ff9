#include "core/mpi/recent_calls.hpp"

#include <cstring>

namespace gpucoll {
namespace {

auto scalars_of(const gpucoll_args& args) {
  return std::tie(args.collective, args.root, args.op, args.send.buffer, args.send.count,
                  args.send.type, args.recv.buffer, args.recv.count, args.recv.type);
}

uint32_t digest_of(const gpucoll_args& args) {
  const auto number = [](const void* address) { return reinterpret_cast<uintptr_t>(address); };
  return mix(number(args.send.buffer) + args.recv.count, number(args.recv.buffer));
}

/// Calls `visit(bytes)` for each array of counts or displacements.
template <class Visit>
void for_each_array(const gpucoll_args& args, const RecentCalls::Entry& entry, Visit visit) {
  const auto visit_side = [&](const gpucoll_side& side, int length) {
    const auto visit_given = [&](const auto*... arrays) {
      ((arrays != nullptr && length > 0 ? visit(std::as_bytes(std::span(arrays, length))) : void()),
       ...);
    };
    visit_given(side.counts, side.wide_counts, side.displacements, side.wide_displacements);
  };
  visit_side(args.send, entry.send_counts);
  visit_side(args.recv, entry.recv_counts);
}

bool has_arrays_of(const RecentCalls::Entry& entry, const gpucoll_args& args) {
  std::span<const std::byte> rest = entry.arrays;
  bool equal = true;
  for_each_array(args, entry, [&](std::span<const std::byte> array) {
    equal = equal && array.size() <= rest.size() &&
            std::memcmp(array.data(), rest.data(), array.size()) == 0;
    if (equal) rest = rest.subspan(array.size());
  });
  return equal && rest.empty();
}

std::array<uint64_t, 2> allocations_of(const Call& call) {
  return {call.send().home.id, call.recv().home.id};
}

/// Returns whether equal arguments always mean an equal call. The handle of a derived type or of a
/// premultiplied sum may be freed, and then stand for another.
bool is_identified_by_arguments(const Call& call, const OpRegistry& op_registry) {
  const auto is_plain = [&](const Call::Side& side) {
    return side.pieces == 0 || (side.given.types == nullptr && !side.scattered &&
                                op_registry.element(side.given.type) != GPUCOLL_NO_ELEMENT);
  };
  return is_plain(call.send()) && is_plain(call.recv()) &&
         call.reduction().scaling != Scaling::premultiplied;
}

}  // namespace

Precedent RecentCalls::Entry::precedent_of(const Call& call) const {
  return allocations == allocations_of(call) ? precedent : Precedent{};
}

RecentCalls::Entry* RecentCalls::find(const gpucoll_args& args) {
  const uint32_t digest = digest_of(args);
  for (size_t i = 0; i < std::min(added_, kEntries); ++i) {
    if (digests_[i] != digest) continue;
    Entry& entry = *entries_[i];
    if (scalars_of(entry.args) == scalars_of(args) && has_arrays_of(entry, args)) return &entry;
  }
  return nullptr;
}

void RecentCalls::note(Entry* entry, const Call& call, const OpRegistry& op_registry,
                       std::unique_ptr<Operation> operation) try {
  const Precedent precedent = operation->as_precedent();
  if (entry == nullptr) {
    if (precedent.tag == 0 || !is_identified_by_arguments(call, op_registry)) return;
    entry = &add(call);
  }
  entry->allocations = allocations_of(call);
  entry->precedent = call.send().scattered || call.recv().scattered ? Precedent{} : precedent;
  if (operation->is_kept()) entry->operation = std::move(operation);
} catch (const std::bad_alloc&) {
  // The call has succeeded, and its successors only take longer.
}

/// Replaces the entry that was added first.
RecentCalls::Entry& RecentCalls::add(const Call& call) {
  const size_t place = added_ % kEntries;
  if (!entries_[place]) entries_[place] = std::make_unique<Entry>();
  Entry& entry = *entries_[place];
  digests_[place] = 0;
  entry.operation = nullptr;
  entry.args = call.args();
  entry.bytes = call.bytes();
  const bool ignores_send = call.in_place() && call.pattern() == Pattern::exchange;
  entry.send_counts = ignores_send ? 0 : call.send().pieces;
  entry.recv_counts = call.recv().pieces;
  entry.arrays.clear();
  for_each_array(call.args(), entry, [&](std::span<const std::byte> array) {
    entry.arrays.insert(entry.arrays.end(), array.begin(), array.end());
  });
  digests_[place] = digest_of(call.args());
  ++added_;
  return entry;
}

}  // namespace gpucoll
