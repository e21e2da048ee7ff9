// What a proxy tells a peer about one of its data workers, before their first chunk.
#pragma once

#include <map>

#include "transports/ucx/worker.hpp"

namespace gpucoll {

struct Announcement {
  uint32_t index = 0;  ///< channel `c` uses the data worker whose index is `c % count`
  uint32_t count = 0;
  bool is_fallback = false;  ///< this is the data worker's second address, for TCP
  Worker::Abilities abilities{};
  bool device_slots = false;
  uint64_t subnet = 0;  ///< see `DataWorker::Setup`
  Bytes address{};
  /// The remote keys of arenas, by id. A process has one for each GPU, and a new one after a
  /// failure.
  std::map<uint64_t, Bytes> keys{};

  void write(Writer& writer) const {
    writer.value(index).value(count).value(is_fallback).value(abilities).value(device_slots);
    writer.value(subnet).field(address).value(keys.size());
    for (const auto& [id, key] : keys) writer.value(id).field(key);
  }

  static Announcement read(Reader& reader) {
    const auto bytes = [&] {
      const std::span field = reader.field();
      return Bytes(field.begin(), field.end());
    };
    Announcement read{reader.value<uint32_t>(),
                      reader.value<uint32_t>(),
                      reader.value<bool>(),
                      reader.value<Worker::Abilities>(),
                      reader.value<bool>(),
                      reader.value<uint64_t>(),
                      bytes()};
    for (auto left = reader.value<size_t>(); left > 0; --left) {
      const auto id = reader.value<uint64_t>();
      read.keys[id] = bytes();
    }
    return read;
  }
};

}  // namespace gpucoll
