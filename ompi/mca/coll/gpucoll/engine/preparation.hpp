// One attempt to turn the ranks' posts into this rank's program: choose, plan, link, map, bind.
#pragma once

#include "engine/binder.hpp"
#include "engine/buffer.hpp"
#include "engine/team.hpp"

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
  std::vector<int> visitors;  ///< ranks whose kernels may touch this one's buffers

  [[nodiscard]] bool has_work() const {
    return program.steps > 0 || program.links > 0 || program.legs > 0;
  }
};

class Preparation final : private Addresses {
 public:
  struct Given {
    Process& process;
    Team& team;
    const Roster& roster;
    std::span<Post* const> posts;
    Pattern pattern;
    Verdict fallback;
    Endpoint* endpoint;  ///< null on an idle rank
    const Buffer& input;
    const Buffer& output;
    bool exposes_input;
  };

  Preparation(const Given& given, Executable& executable);

  /// Never throws an `Error`. It says which way to fall back, and `reason` why.
  Verdict prepare(std::string& reason);

 private:
  [[nodiscard]] Situation situation() const;
  [[nodiscard]] bool sizes_match() const;
  [[nodiscard]] TransportKind transport() const;
  void build();
  void find_targets(const Plan& plan);

  uintptr_t base(const Operand& operand) override;
  Link link(int peer, Protocol protocol) override;

  Given given_;
  Executable& executable_;
  int rank_;
  std::array<Buffers, kMaxRanks> buffers_;
  Task task_;
  std::array<std::array<uintptr_t, 2>, kMaxRanks> bases_;  ///< input and output, once mapped
  bool linked_ = true;
  Verdict on_failure_ = Verdict::stock;
};

}  // namespace gpucoll
