#include "core/mpi/staging/host_copy.hpp"

#include <cstring>

#include "backends/cpu/cpu.hpp"

namespace gpucoll {
namespace {

/// Copies a piece's contiguous blocks with the copy engine. Evenly spaced blocks form one 2D copy.
class BlockCopier {
 public:
  BlockCopier(Process& process, const HostCopy& copy)
      : process_(process), copy_(copy), home_(copy.piece.home) {}

  void run() {
    const Piece& piece = copy_.piece;
    if (!piece.datatype) add(piece.first_byte(), piece.bytes());
    for (uint64_t element = 0; piece.datatype && element < piece.count; ++element) {
      for (const Run& run : piece.datatype->runs()) {
        const uintptr_t first = piece.origin + element * piece.layout.extent + run.offset;
        for (uint64_t row = 0; row < run.rows; ++row) {
          for (uint64_t block = 0; block < run.count; ++block)
            add(first + row * run.row_stride + block * run.stride, run.bytes);
        }
      }
    }
    flush();
  }

 private:
  static constexpr size_t kMaxBatched = 4096;
  static constexpr uint64_t kMaxPitch = INT32_MAX;

  /// Splits the block where it leaves an allocation, because one CUDA copy may not span two.
  void add(uintptr_t address, uint64_t bytes) {
    while (bytes > 0) {
      if (!home_.on_device() || !home_.holds(address, address + 1)) {
        flush();
        home_ = process_.backend->locate(reinterpret_cast<const void*>(address));
      }
      const uint64_t part =
          home_.on_device() ? std::min(bytes, home_.base + home_.bytes - address) : bytes;
      const uintptr_t user = address + home_.alias;
      const uintptr_t host =
          copy_.host.origin + (copy_.host.spread ? address - copy_.piece.origin : packed_);
      append(copy_.to_host ? Copy2d{host, user, part} : Copy2d{user, host, part});
      address += part;
      packed_ += part;
      bytes -= part;
    }
  }

  void append(const Copy2d& row) {
    if (!home_.on_device()) {
      std::memcpy(reinterpret_cast<void*>(row.to), reinterpret_cast<void*>(row.from), row.bytes);
    } else if (batch_.empty() || !extend(batch_.back(), row)) {
      if (batch_.size() == kMaxBatched) flush();
      batch_.push_back(row);
    }
  }

  static bool extend(Copy2d& rows, const Copy2d& row) {
    const uint64_t to_pitch = rows.rows == 1 ? row.to - rows.to : rows.to_pitch;
    const uint64_t from_pitch = rows.rows == 1 ? row.from - rows.from : rows.from_pitch;
    if (row.bytes != rows.bytes || std::min(to_pitch, from_pitch) < row.bytes ||
        std::max(to_pitch, from_pitch) > kMaxPitch || row.to != rows.to + rows.rows * to_pitch ||
        row.from != rows.from + rows.rows * from_pitch)
      return false;
    rows = {rows.to, rows.from, rows.bytes, rows.rows + 1, to_pitch, from_pitch};
    return true;
  }

  void flush() {
    if (batch_.empty()) return;
    std::unique_lock lock(process_.mutex);
    const std::shared_ptr<DeviceContext> device_context = process_.try_device_context(home_);
    std::unique_ptr<Marker> default_stream;
    if (device_context && copy_.stream == Stream::ordered) {
      device_context->device().follow_caller();
      default_stream = device_context->device().mark_default_stream();
    }
    lock.unlock();
    wait_for(default_stream);
    device_context ? device_context->device().copy_now(batch_)
                   : process_.backend->copy_unopened(home_.context, batch_);
    batch_.clear();
  }

  Process& process_;
  const HostCopy& copy_;
  Allocation home_;  ///< the allocation that all copies in `batch_` touch
  std::vector<Copy2d> batch_;
  uint64_t packed_ = 0;
};

/// Packs or unpacks the piece with the copy kernel, in parts that go through a pinned buffer.
/// Returns false, with nothing done, if the kernel cannot be loaded or its memory allocated.
bool copy_by_kernel(Process& process, const HostCopy& copy) {
  constexpr uint64_t kPinnedBytes = 4 * kMiB;
  const Piece& piece = copy.piece;
  std::unique_lock lock(process.mutex);
  const std::shared_ptr<DeviceContext> device_context = process.try_device_context(piece.home);
  if (!device_context || !process.try_to_load_kernels(*device_context)) return false;
  Storage pinned;
  const Run* device_runs = nullptr;
  try {
    pinned = device_context->pool().take(Pool::Kind::pinned, std::min(piece.bytes(), kPinnedBytes));
    device_runs = device_context->runs_of(piece);
  } catch (const Error& error) {
    process.warn_of_shortage(error.what());
    return false;
  }
  if (copy.stream == Stream::ordered) device_context->device().follow_caller();
  lock.unlock();

  const Place user = piece.place(piece.home.alias);
  for (uint64_t begin = 0; begin < piece.bytes(); begin += kPinnedBytes) {
    const uint64_t end = std::min(piece.bytes(), begin + kPinnedBytes);
    const Place packed{reinterpret_cast<uintptr_t>(pinned.get()) - begin, false};
    if (!copy.to_host)
      copy_on_host(piece.transfer(copy.host, packed, begin, end, piece.host_runs()));

    const Transfer transfer = piece.transfer(copy.to_host ? user : packed,
                                             copy.to_host ? packed : user, begin, end, device_runs);
    lock.lock();
    device_context->device().copy({&transfer, 1}, copy.stream);
    const std::unique_ptr<Marker> copied = device_context->device().mark(copy.stream);
    lock.unlock();
    wait_for(copied);

    if (copy.to_host)
      copy_on_host(piece.transfer(packed, copy.host, begin, end, piece.host_runs()));
  }
  return true;
}

}  // namespace

void run_copy(Process& process, const HostCopy& copy) {
  const Piece& piece = copy.piece;
  if (piece.bytes() == 0) return;
  if (!copy.mixed && !piece.home.on_device()) {
    const Place user = piece.place(0);
    return copy_on_host(piece.transfer(copy.to_host ? user : copy.host,
                                       copy.to_host ? copy.host : user, 0, piece.bytes(),
                                       piece.host_runs()));
  }
  if (copy.mixed || !piece.datatype || !copy_by_kernel(process, copy))
    BlockCopier(process, copy).run();
}

}  // namespace gpucoll
