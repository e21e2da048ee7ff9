#include "tests/unit/harness/schedule.hpp"

#include <deque>
#include <map>

#include "backends/launcher.hpp"
#include "core/lower/lower.hpp"
#include "core/tuning/choice.hpp"
#include "kernels/executor/dispatch.hpp"
#include "kernels/executor/sendrecv.hpp"
#include "tests/unit/harness/problem.hpp"
#include "util/error.hpp"

namespace gpucoll::test {
namespace {

using Words = std::vector<uint16_t>;

constexpr int kChannels = 8;
constexpr uint64_t kBulkBytes = 256 * kKiB;
constexpr uint64_t kNvlsBufferBytes = 256 * kKiB;
constexpr uintptr_t kSwitchAddress = 16 * kMiB;

/// What one rank writes to another.
struct Mailslot {
  std::array<ChannelEnd, kChannels> ends{};
  std::array<Pack, kChannels * kFifoSlots * kLlSlotBytes / sizeof(Pack)> ll{};
  std::array<Pack, kChannels * kFifoSlots * kLl128SlotBytes / sizeof(Pack)> ll128{};
};

/// One call, with every rank's buffers.
struct Call {
  Call(Draw& draw, const Cluster& node, const std::function<bool(const Route&)>& wanted)
      : problem(draw, draw.among(kPatterns), node.ranks(), 2 + draw.scaled(60'000), 2,
                draw.percent(30)) {
    const int ranks = node.ranks();
    const Pattern pattern = problem.task().pattern;
    const bool mappable =
        draw.percent(40) && !(pattern == Pattern::exchange && problem.shares_buffer(0));
    const int channels = draw.between(1, kChannels);
    const Hardware hardware{{channels}, kBulkBytes, kNvlsBufferBytes,    0,   0,
                            kChannels,  kChannels,  GpuSharing(2, true), true};
    std::vector<Candidate> candidates =
        list_candidates({collective_of(pattern), pattern, &node, hardware,
                         std::max<uint64_t>(1, problem.largest_block_bytes()), ranks, 1, mappable});
    draw.shuffle(candidates);
    const auto found = std::ranges::find_if(candidates, wanted, &Candidate::route);
    route = (found != candidates.end() ? *found : candidates[0]).route;
    // Without an entry barrier, a rank's vote would have said that its buffers are ready.
    route.entry_barrier = route.entry_barrier || route.zero_copy();
    if (route.kernel == KernelKind::zero_copy_static) route.kernel = KernelKind::executor;
    route.exit_barrier = route.zero_copy() && draw.percent(40);
    if (route.zero_copy() && pattern != Pattern::scan && pattern != Pattern::exscan &&
        draw.percent(30)) {
      route.kernel = KernelKind::zero_copy_pipelined;
      route.chunk_bytes = kKiB;
    }
    problem.spread_over(node, route.ring_count);
    for (int i = 0; i < 3 * ranks; ++i) {
      shifts.push_back(draw.percent(60) ? 0 : draw.between(0, 7));
      Words& buffer = buffers.emplace_back(shifts.back() + problem.buffer_bytes(i / 3) / 2 + 8);
      // Small numbers, like stale flags.
      std::ranges::generate(buffer, [&] { return draw.bits() % 16; });
    }
    finished.resize(ranks);
  }

  uint16_t* at(std::vector<Words>& all, const Operand& operand) const {
    const int index = problem.buffer_index(operand);
    return &all[index][shifts[index] + operand.offset / 2];
  }

  std::vector<Words> solve() {
    std::vector<Words> solved = buffers;
    for (int rank = 0; rank < problem.task().size; ++rank) {
      const std::span blocks = problem.task().all[rank].output;
      for (int block = 0; block < std::ssize(blocks); ++block) {
        const std::span sum(at(solved, Operand::output(rank, blocks[block].offset)),
                            blocks[block].bytes / 2);
        std::ranges::fill(sum, 0);
        const Origin origin = problem.origin(rank, block);
        for (int source = origin.first; source < origin.end; ++source) {
          std::transform(sum.begin(), sum.end(), at(buffers, Operand::input(source, origin.offset)),
                         sum.begin(), std::plus());
        }
      }
    }
    return solved;
  }

  Problem problem;
  Route route{};
  std::vector<int> shifts;
  std::vector<Words> buffers;
  std::vector<bool> finished;
};

/// What the ranks share.
struct Node : Trial {
  Node(uint64_t seed, int ranks, const Mutation& mutation)
      : Trial(seed, mutation), multicast(ranks), gpus(ranks), cluster(Cluster::even(1, ranks)) {}

  /// Gives each rank a GPU of its own.
  NodeMap map_gpus() {
    std::vector<const PeerInfo*> infos;
    for (PeerInfo& gpu : gpus) {
      gpu.device.uuid = {static_cast<uint8_t>(infos.size())};
      infos.push_back(&gpu);
    }
    gpucoll_settings settings{};
    settings.p2p_level = GPUCOLL_P2P_SYSTEM;
    return {infos, cluster.members(0), 1, cluster.ranks(), settings};
  }

  std::map<std::pair<int, int>, Mailslot> windows;  ///< by owner and writer
  std::map<int, std::array<Pack, kBulkBytes / sizeof(Pack)>> bulk;
  std::vector<std::array<Pack, kNvlsBufferBytes / sizeof(Pack)>> multicast;
  std::vector<PeerInfo> gpus;
  Cluster cluster;
  NodeMap node_map = map_gpus();
  int resumptions = 0;
  std::string detour;  ///< a route whose short kernel has not been used
};

/// Only a graph's repeated edges, and the scratch of an Exscan, leave it to the executor.
bool takes_shortcut(const Route& route, Pattern pattern, bool uses_scratch,
                    const Program& program) {
  if (program.kernel == route.kernel) return true;
  if (route.kernel == KernelKind::ll_direct) return pattern == Pattern::exchange;
  return route.kernel != KernelKind::ll_ring || uses_scratch || !program.has_work();
}

/// One rank, with its links and memory.
class Rank final : Resources {
 public:
  Rank(Node& node, int rank) : node_(node), rank_(rank) {
    for (auto& member : node.multicast)
      nvls_buffer_.emulated[nvls_buffer_.members++] = reinterpret_cast<std::byte*>(member.data());
    nvls_buffer_.own = reinterpret_cast<uintptr_t>(nvls_buffer_.emulated[rank]);
    nvls_buffer_.all = kSwitchAddress;
  }

  void run(Call& call, bool allow_shortcut) {
    call_ = &call;
    Route route = call.route;
    if (!allow_shortcut && !route.pipelined() &&
        (route.algorithm != Algorithm::two_shot || route.iterations == 1))
      route.kernel = KernelKind::executor;
    // Sums stay far below 2^16, so a wider element gives the same bits.
    const Reducer reducer{static_cast<uint8_t>(route.multicasts() ? GPUCOLL_U32 : GPUCOLL_U16),
                          GPUCOLL_SUM};
    const Task task = call.problem.task().of(rank_);
    uses_scratch_ = false;
    Executable executable = lower_to(route, task, reducer);
    Program& program = executable.program;
    if (!takes_shortcut(route, task.pattern, uses_scratch_, program))
      node_.detour = route.describe();
    program.spilled_body =
        executable.spilled_body.empty() ? nullptr : executable.spilled_body.data();
    run_to_end(program);
    call.finished[rank_] = true;
    for (const int visitor : executable.visitors) {
      while (!route.exit_barrier && !call.finished[visitor]) node_.adversary.pause();
    }
    const Words& output = call.buffers[call.problem.buffer_index(Operand::output(rank_, 0))];
    node_.visibility.read_on_host(std::as_bytes(std::span(output)));
  }

  /// Sums the start of all ranks' NVLS buffers in place, as a stream call does with a window.
  void allreduce_bound(uint64_t bytes) {
    const Block own{nvls_buffer_.own, bytes, 0};
    const Block all{nvls_buffer_.all, bytes, 0};
    const Task task{.pattern = Pattern::allreduce,
                    .root = 0,
                    .size = node_.cluster.ranks(),
                    .rank = rank_,
                    .own = {{&own, 1}, {&own, 1}},
                    .cluster = &node_.cluster,
                    .bound_multicast = {{&all, 1}, {&all, 1}}};
    const Route route{.algorithm = Algorithm::nvls_zero_copy,
                      .protocol = Protocol::simple,
                      .channels = 2,
                      .chunk_bytes = kKiB,
                      .entry_barrier = true,
                      .exit_barrier = true};
    Executable executable = lower_to(route, task, {GPUCOLL_U32, GPUCOLL_SUM});
    run_to_end(executable.program);
    node_.visibility.read_on_host(std::as_bytes(std::span(node_.multicast[rank_])).first(bytes));
  }

  /// Sends to one rank while it receives from another.
  void sendrecv(const Words& sent, int to, Words& received, int from) {
    const auto message_of = [](const Words& words) {
      return Message{reinterpret_cast<std::byte*>(const_cast<uint16_t*>(words.data())),
                     words.size() * sizeof words[0]};
    };
    const auto queue = [&](int peer, uint32_t message) {
      return PeerQueue{link(peer, Protocol::ll128), message, message + 1, kKiB, 2, message == 0};
    };
    const std::array peer_queues = {queue(to, 0), queue(from, 1)};
    const std::array messages = {message_of(sent), message_of(received)};
    Program program{};
    write_body({std::as_bytes(std::span(peer_queues)), std::as_bytes(std::span(messages))},
               program);
    program.kernel = KernelKind::sendrecv;
    program.steps = program.channels = 2;
    run_to_end(program);
    node_.visibility.read_on_host(std::as_bytes(std::span(received)));
  }

 private:
  Executable lower_to(const Route& route, const Task& task, Reducer reducer) {
    RouteCache route_cache;
    LowerArgs args{{},         {},        route_cache,    route,
                   {&task, 1}, {reducer}, node_.node_map, TransportKind::p2p};
    Executable executable;
    if (lower(args, *this, executable).value().status != Status::ready)
      throw std::logic_error("cannot lower " + route.describe());
    return executable;
  }

  void run_to_end(Program& program) {
    program.spin_timeout_ns = 700;
    while (launch(program) == Device::Outcome::yielded) {
      program.resume = true;
      ++node_.resumptions;
    }
  }

  Device::Outcome launch(Program& program) {
    launcher_.prepare(program);
    for (uint32_t block = 0; block < program.channels; ++block) {
      node_.adversary.spawn([this, program, block] {
        AdversarialMachine machine(node_, block, program.channels, &nvls_buffer_);
        SharedMemory shared;
        program.kernel == KernelKind::sendrecv
            ? SendRecv<AdversarialMachine>{machine, program, sendrecv_states_.at(block)}.run()
            : dispatch<false>(machine, program, shared);
      });
    }
    while (launcher_.poll() == Device::Outcome::running) node_.adversary.pause();
    return launcher_.poll();
  }

  uintptr_t base(const Operand& operand) override {
    return reinterpret_cast<uintptr_t>(
        call_->at(call_->buffers, {operand.kind, operand.rank, 0, 0}));
  }

  uintptr_t scratch(uint64_t /*bytes*/) override {
    uses_scratch_ = true;
    return base({Operand::Kind::scratch, rank_, 0, 0});
  }

  std::optional<NvlsHandle> nvls_buffer(const Route& /*route*/) override {
    return NvlsHandle{&nvls_buffer_, false, own_signals_.data()};
  }

  uint64_t network_id(int rank) override { return rank; }
  Link remote_link(const LinkPlace& /*place*/, const Route& /*route*/) override {
    throw std::logic_error("there is only one node");
  }

  std::optional<Link> local_link(int peer, TransportKind /*kind*/, Protocol protocol) override {
    return link(peer, protocol);
  }

  Link link(int peer, Protocol protocol) {
    const auto slots = [&](int owner, int writer) {
      Mailslot& nvls_buffer = node_.windows[{owner, writer}];
      const std::array all = {node_.bulk[owner].data(), nvls_buffer.ll.data(),
                              nvls_buffer.ll128.data()};
      return reinterpret_cast<std::byte*>(all.at(static_cast<int>(protocol)));
    };
    return {node_.windows[{rank_, peer}].ends.data(), node_.windows[{peer, rank_}].ends.data(),
            slots(rank_, peer), slots(peer, rank_)};
  }

  Node& node_;
  int rank_;
  Call* call_ = nullptr;
  bool uses_scratch_ = false;
  NvlsBuffer nvls_buffer_{};
  std::array<ChannelEnd, kChannels> own_signals_{};
  std::array<SendRecvState, 2> sendrecv_states_{};
  HostFlags host_flags_{};
  LaunchState launch_state_{};
  Launcher launcher_{&host_flags_, &launch_state_};
};

bool keeps_to(Theme theme, const Route& route) {
  if (theme == Theme::nvls) return route.multicasts();
  return theme == Theme::mixed || static_cast<int>(route.protocol) == static_cast<int>(theme) - 1;
}

std::string play(Node& node) {
  constexpr int kStretches = 300;
  constexpr uint64_t kSwitches = 10'000;
  for (int stretch = 0; stretch < kStretches; ++stretch) {
    const bool ended = node.adversary.run(kSwitches);
    if (const char* violation = node.visibility.violation()) return violation;
    if (ended) return node.resumptions > 0 ? "" : "no kernel has had to give way";
  }
  return "it does not end";
}

std::string run_collectives(Draw& draw, Node& node, std::deque<Rank>& ranks, Theme theme) {
  constexpr int kCalls = 60;
  const auto wanted = [&](const Route& route) { return keeps_to(theme, route); };
  std::deque<Call> calls;
  std::vector<std::vector<Words>> solutions;
  for (int i = 0; i < kCalls; ++i)
    solutions.push_back(calls.emplace_back(draw, node.cluster, wanted).solve());
  if (!std::ranges::any_of(calls, wanted, &Call::route)) return "no call keeps to the theme";

  for (Rank& rank : ranks) {
    node.adversary.spawn([&] {
      for (Call& call : calls) rank.run(call, draw.percent(75));
    });
  }
  if (std::string failure = play(node); !failure.empty()) return failure;
  if (!node.detour.empty()) return "the executor has run " + node.detour;
  for (int i = 0; i < kCalls; ++i) {
    if (calls[i].buffers != solutions[i])
      return fmt::format("call {} is wrong: {}", i, calls[i].route.describe());
  }
  return "";
}

/// Each rank sends to the next.
std::string run_sendrecvs(Draw& draw, Node& node, std::deque<Rank>& ranks) {
  constexpr int kRounds = 8;
  const auto size = static_cast<int>(ranks.size());
  std::vector<Words> sent;
  std::vector<Words> received;
  for (int i = 0; i < kRounds * size; ++i) {
    std::ranges::generate(sent.emplace_back(1 + draw.scaled(30'000)), [&] { return draw.bits(); });
    received.emplace_back(sent.back().size());
  }
  for (int rank = 0; rank < size; ++rank) {
    node.adversary.spawn([&, rank, previous = (rank + size - 1) % size] {
      for (int first = 0; first < kRounds * size; first += size)
        ranks[rank].sendrecv(sent[first + rank], (rank + 1) % size, received[first + previous],
                             previous);
    });
  }
  const std::string failure = play(node);
  return failure.empty() && received != sent ? "a message is wrong" : failure;
}

/// Every word of rank r's window starts as r + 1.
std::string run_bound(Draw& draw, Node& node, std::deque<Rank>& ranks) {
  const uint64_t size = ranks.size();
  const uint64_t packs = 2000 + draw.scaled(2000);
  for (uint64_t rank = 0; rank < size; ++rank) {
    std::ranges::fill(node.multicast[rank], Pack{rank + 1, rank + 1});
    node.adversary.spawn([&, rank] { ranks[rank].allreduce_bound(packs * sizeof(Pack)); });
  }
  node.resumptions = 1;  // one short call need not give way
  if (std::string failure = play(node); !failure.empty()) return failure;
  const auto is_sum = [&](Pack pack) {
    return pack.low == size * (size + 1) / 2 && pack.high == pack.low;
  };
  for (const auto& window : node.multicast) {
    if (!std::all_of(window.begin(), window.begin() + packs, is_sum)) return "a window is wrong";
  }
  return "";
}

}  // namespace

std::string run_schedule(uint64_t seed, Theme theme, const Mutation& mutation) {
  Draw draw({seed});
  const int size = draw.between(2, 7);
  Node node(seed, size, mutation);
  std::deque<Rank> ranks;
  for (int rank = 0; rank < size; ++rank) ranks.emplace_back(node, rank);
  if (theme == Theme::bound) return run_bound(draw, node, ranks);
  return theme == Theme::sendrecv ? run_sendrecvs(draw, node, ranks)
                                  : run_collectives(draw, node, ranks, theme);
}

}  // namespace gpucoll::test
