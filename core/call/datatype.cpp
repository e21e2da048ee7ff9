#include "core/call/datatype.hpp"

#include <mutex>
#include <unordered_map>

#include "util/error.hpp"

namespace gpucoll {
namespace {

/// Falls back to pinned memory, because staging must work when device memory has run out.
Storage copy_to(Device& device, std::span<const std::byte> bytes) {
  Storage memory;
  try {
    memory = device.allocate(bytes.size());
  } catch (const Error&) {
    memory = device.allocate_pinned(bytes.size());
    std::ranges::copy(bytes, memory.get());
    return memory;
  }
  device.upload(memory.get(), bytes, Stream::unordered);
  wait_for(device.mark(Stream::unordered));
  return memory;
}

/// Flattened types by their descriptions, for programs that make their types anew for each call.
class KnownTypes {
 public:
  [[nodiscard]] std::shared_ptr<Datatype> find(const std::string& description) const {
    const auto found = types_.find(description);
    return found != types_.end() ? found->second : nullptr;
  }

  void add(const std::string& description, const std::shared_ptr<Datatype>& datatype) {
    constexpr uint64_t kOverheadBytes = 512;  // the least that a table takes on a GPU
    const uint64_t bytes = description.size() + datatype->runs().size_bytes() + kOverheadBytes;
    if (description.empty() || bytes > kLongestBytes) return;
    if (bytes_ + bytes > kMaxBytes) *this = {};
    types_.emplace(description, datatype);
    bytes_ += bytes;
  }

  static constexpr uint64_t kLongestBytes = 64 * kKiB;

 private:
  static constexpr uint64_t kMaxBytes = 8 * kMiB;

  std::unordered_map<std::string, std::shared_ptr<Datatype>> types_;
  uint64_t bytes_ = 0;
};

std::mutex types_mutex;  ///< also keeps two threads from attaching a note to the same type

/// This is never destroyed, because CUDA may be gone by the time that the process exits.
KnownTypes& known_types() {
  static auto* const types = new KnownTypes;
  return *types;
}

}  // namespace

using Note = std::shared_ptr<Datatype>;

std::shared_ptr<Datatype> Datatype::of(const gpucoll_type_services& services, void* type) {
  const std::lock_guard lock(types_mutex);
  if (const void* note = services.note(type)) return *static_cast<const Note*>(note);

  size_t bytes = 0;
  const auto* text = static_cast<const char*>(services.description(type, &bytes));
  const std::string description(text, text + (bytes <= KnownTypes::kLongestBytes ? bytes : 0));
  std::shared_ptr datatype = known_types().find(description);
  if (!datatype) known_types().add(description, datatype = flatten(services, type));
  auto* note = new Note(datatype);
  if (!services.attach_note(type, note)) drop_note(note);
  return datatype;
}

void Datatype::forget_all() {
  const std::lock_guard lock(types_mutex);
  known_types() = {};
}

std::shared_ptr<Datatype> Datatype::flatten(const gpucoll_type_services& services, void* type) {
  auto datatype = std::make_shared<Datatype>();
  struct Walk {
    Datatype& datatype;
    std::exception_ptr failure;  ///< an exception must not unwind through the C walker
  } walk{*datatype, nullptr};
  const auto visit = [](void* context, int64_t offset, uint64_t bytes) {
    auto& [walked, failure] = *static_cast<Walk*>(context);
    try {
      walked.append(offset, bytes);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    return !failure;
  };
  services.walk(type, visit, &walk);
  if (walk.failure) std::rethrow_exception(walk.failure);
  datatype->fold_open_block();
  datatype->fold_rows();
  return datatype;
}

void Datatype::drop_note(void* note) { delete static_cast<Note*>(note); }

void Datatype::append(int64_t offset, uint64_t bytes) {
  if (offset != open_offset_ + static_cast<int64_t>(open_bytes_)) {
    fold_open_block();
    open_offset_ = offset;
  }
  open_bytes_ += bytes;
}

void Datatype::fold_open_block() {
  if (open_bytes_ == 0) return;
  Run* last = runs_.empty() || runs_.back().bytes != open_bytes_ ? nullptr : &runs_.back();
  if (last != nullptr && last->count == 1) last->stride = open_offset_ - last->offset;
  if (last != nullptr &&
      open_offset_ == last->offset + static_cast<int64_t>(last->count) * last->stride) {
    ++last->count;
  } else if (runs_.size() == max_runs_) {
    throw Error(Error::Kind::argument, "a datatype has more than {} rows of evenly spaced blocks",
                max_runs_);
  } else {
    runs_.push_back({open_offset_, open_bytes_, 1, 0, 1, 0, packed_bytes_});
  }
  address_bits_ |= open_offset_ | open_bytes_;
  packed_bytes_ += open_bytes_;
  open_bytes_ = 0;
}

void Datatype::fold_rows() {
  std::vector<Run> folded;
  for (const Run& run : runs_) {
    Run* last = folded.empty() ? nullptr : &folded.back();
    const bool alike = last != nullptr && last->bytes == run.bytes && last->count == run.count &&
                       last->stride == run.stride;
    if (alike && last->rows == 1) last->row_stride = run.offset - last->offset;
    if (alike && run.offset == last->offset + static_cast<int64_t>(last->rows) * last->row_stride) {
      ++last->rows;
    } else {
      folded.push_back(run);
    }
  }
  runs_ = std::move(folded);
}

const Run* Datatype::runs_on(Device& device, uint64_t key) {
  Storage& table = tables_[key];
  if (!table) table = copy_to(device, std::as_bytes(runs()));
  return reinterpret_cast<const Run*>(table.get());
}

}  // namespace gpucoll
