// Serializes values for another process that runs the same build of gpucoll.
#pragma once

#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include "util/error.hpp"

namespace gpucoll {

using Bytes = std::vector<std::byte>;

class Writer {
 public:
  template <class T>
  Writer& value(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    const size_t end = bytes.size();
    bytes.resize(end + sizeof value);
    std::memcpy(&bytes[end], &value, sizeof value);
    return *this;
  }

  /// Appends a length, and then the bytes.
  Writer& field(std::span<const std::byte> field) {
    value(field.size());
    bytes.insert(bytes.end(), field.begin(), field.end());
    return *this;
  }

  Bytes bytes;
};

class Reader {
 public:
  explicit Reader(std::span<const std::byte> bytes) : rest_(bytes) {}

  template <class T>
  T value() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::span<const std::byte> field() { return take(value<size_t>()); }

 private:
  std::span<const std::byte> take(size_t bytes) {
    if (bytes > rest_.size()) throw Error(Error::Kind::system, "a peer's message is cut short");
    const std::span taken = rest_.first(bytes);
    rest_ = rest_.subspan(bytes);
    return taken;
  }

  std::span<const std::byte> rest_;
};

}  // namespace gpucoll
