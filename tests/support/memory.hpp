// Memory of every kind. On the guarded backend, guarded memory stands in for the device kinds.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <vector>

namespace gpucoll::test {

enum class Memory { device, pool, vmm, managed, pinned, host };

inline constexpr std::array kDeviceKinds = {Memory::device, Memory::pool, Memory::vmm,
                                            Memory::managed};

inline const char* name_of(Memory kind) {
  return std::array{"device", "pool", "vmm", "managed", "pinned", "host"}.at(
      static_cast<int>(kind));
}

/// Whether the job runs on the CUDA backend.
bool on_gpu();

std::shared_ptr<void> allocate(size_t bytes, Memory kind);
/// Copies between any kinds of memory. The copy is synchronous, and waits only for the default
/// stream.
void copy_bytes(void* to, const void* from, size_t bytes);

template <class T>
class Array {
 public:
  explicit Array(std::span<const T> values, Memory kind = Memory::device)
      : size_(values.size()), memory_(allocate(values.size_bytes(), kind)) {
    write(values);
  }

  Array(size_t size, T value, Memory kind = Memory::device)
      : Array(std::vector<T>(size, value), kind) {}

  [[nodiscard]] T* data() const { return static_cast<T*>(memory_.get()); }
  void write(std::span<const T> values) const {
    copy_bytes(data(), values.data(), values.size_bytes());
  }
  void fill(T value) const { write(std::vector<T>(size_, value)); }

  [[nodiscard]] std::vector<T> read() const {
    std::vector<T> values(size_);
    copy_bytes(values.data(), data(), size_ * sizeof(T));
    return values;
  }

 private:
  size_t size_;
  std::shared_ptr<void> memory_;
};

}  // namespace gpucoll::test
