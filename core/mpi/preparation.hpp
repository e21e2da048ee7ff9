// One attempt to turn a route into this rank's program: plan, link, map, bind.
#pragma once

#include "core/lower/linker.hpp"
#include "core/mpi/collnet.hpp"
#include "core/mpi/routing.hpp"

namespace gpucoll {

/// A program, and the memory that must last as long as it does.
struct Executable {
  Route route{};
  Program program{};
  std::vector<Pack> spilled_body;
  Storage spill;
  std::vector<Storage> mappings;
  /// If there are any, no program runs: the input's blocks are packed straight to these addresses.
  std::vector<uintptr_t> targets;
  Storage scratch;
  std::vector<Flow> flows;
  std::optional<Collnet> collnet;
  std::vector<int> visitors;  ///< ranks whose kernels may touch this one's buffers
  bool may_stand_by = false;
};

class Preparation final : private Linker {
 public:
  Preparation(const Given& given, Executable& executable);

  /// Says which way to fall back, and `reason` why. It throws only for a setting that cannot work.
  Status prepare(std::string& reason);

 private:
  [[nodiscard]] bool sizes_match() const;
  void build();
  [[nodiscard]] bool suits_standby() const;
  void find_targets(const Plan& plan);

  uintptr_t base(const Operand& operand) override;
  Link link(int peer, Protocol protocol) override;
  Link local_link(int index, Protocol protocol) override;
  Proxy& proxy_to(uint64_t peer) override;

  const Given& given_;
  Executable& executable_;
  const Team& team_;
  int rank_;
  std::array<Buffers, kMaxRanks> buffers_;
  Task task_;
  std::array<std::array<uintptr_t, 2>, kMaxRanks> bases_;  ///< input and output, once mapped
  bool linked_ = true;
  Status on_failure_ = Status::stock;
};

}  // namespace gpucoll
