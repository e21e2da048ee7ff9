// A call's input or output as the executor needs it: contiguous blocks that kernels can reach.
// That is the user's own memory where possible, and otherwise a packed copy. Peers cannot tell.
#pragma once

#include "core/context/process.hpp"

namespace gpucoll {

class Buffer {
 public:
  /// `padded` keeps the gaps within elements in a copy, as the reductions of pairs expect.
  Buffer(std::vector<Piece> pieces, bool padded);

  /// Whether kernels can work on the user's memory.
  [[nodiscard]] bool usable() const;
  /// Whether peers can map it, too.
  [[nodiscard]] bool shareable() const;
  [[nodiscard]] uint64_t largest_block_bytes() const;
  [[nodiscard]] size_t blocks() const { return pieces_.size(); }

  /// From now on, kernels work on a copy in pool memory.
  void use_copy(Process& process, DeviceContext& device_context, Pool::Kind kind);
  [[nodiscard]] bool is_copy() const { return copy_ != nullptr; }
  [[nodiscard]] bool touches_host() const;
  /// Whether what kernels write here may lie outside their GPU.
  [[nodiscard]] bool off_device() const {
    return !range_.empty() && (!home_.on_device() || home_.migrates);
  }

  /// Looks up the user's memory again, and returns whether it has become another allocation.
  bool relocate(const Backend& backend);

  /// What the blocks' offsets count from.
  [[nodiscard]] uintptr_t base() const { return range_.begin + home_.alias; }
  [[nodiscard]] const Allocation& home() const { return home_; }
  /// Lists the blocks, and returns an offer of everything but a mapping.
  BufferExport describe(std::span<Block> blocks) const;

  /// Between the user's memory and the copy, if there is one. Each returns whether it has put work
  /// on the stream.
  bool pack(DeviceContext& device_context, Stream stream) const {
    return move(device_context, stream, true, {});
  }
  bool unpack(DeviceContext& device_context, Stream stream) const {
    return move(device_context, stream, false, {});
  }
  /// Packs each block to an address of its own, and not to the copy.
  void pack_to(std::span<const uintptr_t> targets, DeviceContext& device_context,
               Stream stream) const {
    move(device_context, stream, true, targets);
  }

 private:
  [[nodiscard]] uint64_t block_bytes(const Piece& piece) const;
  [[nodiscard]] uint64_t room_for(const Piece& piece) const;
  bool move(DeviceContext& device_context, Stream stream, bool packing,
            std::span<const uintptr_t> targets) const;

  std::vector<Piece> pieces_;
  bool padded_;
  Range range_;
  Allocation home_;
  Storage copy_;
};

}  // namespace gpucoll
