// A team: gpucoll's side of a communicator. For MPI calls it owns no device memory, so it costs
// almost nothing.
#pragma once

#include <set>

#include "core/context/comm_config.hpp"
#include "core/context/process.hpp"
#include "core/tuning/choice.hpp"

namespace gpucoll {

class GraphCheck;
class Operation;
class StreamComm;

/// A sequence of calls that all ranks make in the same order. They are agreed on one by one.
struct Sequence {
  SequenceIndex index = kBlockingSequence;
  std::atomic<uint64_t>* announced = nullptr;  ///< calls that this rank has shown on the board
  uint64_t issued = 0;                         ///< calls that have a number
  uint64_t decided = 0;                        ///< the first call whose path is not known
  std::set<uint64_t> failed_early{};           ///< later ones, which have failed before their turn
  std::map<uint64_t, Operation*> waiting{};    ///< later ones, by number. Nobody polls them
  int in_flight = 0;                           ///< calls that are agreed on and not finished

  // Stock components, too, need their calls in order.
  uint64_t stock_issued = 0;
  std::atomic<uint64_t> stock_started = 0;

  /// Shows the peers that this rank has come to a call. If they find no post, it will go to stock.
  void announce(uint64_t number) const { announced->store(number + 1, std::memory_order_release); }

  void decide() {
    for (++decided; failed_early.erase(decided) > 0; ++decided) announce(decided);
  }

  /// For a call that has failed before its path was known. Its error record comes first.
  void abandon(uint64_t number) {
    if (number != decided) return void(failed_early.insert(number));
    announce(number);
    decide();
  }

  /// All that a call on host memory does, when no call is ahead of it.
  void skip() {
    announce(issued++);
    ++decided;
  }
};

class Team {
 public:
  Team(Process& process, const gpucoll_comm& comm);
  ~Team();

  [[nodiscard]] void* handle() const { return shape_.comm.handle; }
  [[nodiscard]] void* object() const { return shape_.comm.object; }
  [[nodiscard]] int rank() const { return shape_.comm.rank; }
  [[nodiscard]] int size() const { return shape_.comm.size; }
  [[nodiscard]] uint64_t key() const { return key_; }
  /// Unlike the key, not that of an earlier communicator.
  [[nodiscard]] uint64_t incarnation() const { return incarnation_; }
  const Shape& shape_for(gpucoll_collective collective);
  /// Its name in brackets after a space, if it has one.
  [[nodiscard]] std::string label() const;
  /// Shows on the board that this was the process's last call.
  void show(gpucoll_collective collective, gpucoll_form form) const {
    if (!process_.control.has_shm()) return;
    process_.control.own().last_call.store(
        {static_cast<uint32_t>(key_), static_cast<uint16_t>(collective),
         static_cast<uint16_t>(form)},
        std::memory_order_relaxed);
  }

  /// Counts a call that has run on kernels, by the name of its path.
  template <class Name>
  void count_kernels(uint64_t bytes, bool zero_copy, Name name) {
    add(counter_kernel_calls, 1);
    add(counter_kernel_bytes, bytes);
    if (zero_copy) add(counter_zero_copy_calls, 1);
    if (!process_.settings.stats) return;
    const auto [collective, path] = name();
    process_.statistics.count(collective, path, bytes, zero_copy);
  }
  void count(gpucoll_collective collective, gpucoll_form form, uint64_t bytes, const Route& route);
  /// Counts a call that has run on a stock component.
  void count_stock(const gpucoll_args& args, uint64_t bytes, bool staged);
  void add(gpucoll_counter counter, uint64_t amount) {
    counters_[counter].fetch_add(amount, std::memory_order_relaxed);
  }
  [[nodiscard]] uint64_t counted(gpucoll_counter counter) const { return counters_[counter]; }

  Sequence& sequence(const gpucoll_args& args);
  [[nodiscard]] CallId call_id(SequenceIndex sequence, uint64_t number) const {
    return {key_, generation_, sequence, number};
  }
  /// Names the next set-up for stream calls.
  uint64_t next_set_up();

  /// Whether the members of each node can reach each other's pages, and the nodes each other. All
  /// that ask get the same answer. What follows needs it to be yes.
  bool connect();
  /// The same, with no in place of an exception. It then knows the other nodes all the same.
  bool reach();
  /// The setting on which members differ, described. Empty if there is none.
  [[nodiscard]] const std::string& conflict() const { return conflict_; }
  [[nodiscard]] const Cluster& cluster() const { return *cluster_; }
  [[nodiscard]] bool spans_nodes() const { return !network_ids_.empty(); }
  /// The ranks of this node. Posts, pages and node maps go by the index in this list.
  [[nodiscard]] std::span<const int> locals() const { return locals_; }
  [[nodiscard]] int index() const { return cluster_->index_of(rank()); }
  [[nodiscard]] uint64_t network_id(int rank) const { return network_ids_[rank]; }
  /// The same for each node's leader.
  [[nodiscard]] std::span<const uint64_t> leader_ids() const { return leader_ids_; }

  [[nodiscard]] ShmSegment& shm(int index) const { return *members_[index].shm; }
  /// Whether a member has come to a call.
  bool has_announced(int index, const CallId& call_id);
  [[nodiscard]] GraphState graph_state(int index);
  void show(GraphState state) const { group_->graph.store(state, std::memory_order_relaxed); }

  /// On any page of this node that it has reached. The subject is a call or the incarnation.
  [[nodiscard]] const ErrorRecord* find_error_record(uint64_t subject) const;

  /// The node map for the ranks behind these posts. It is made anew only when they change.
  const std::shared_ptr<const NodeMap>& node_map(std::span<CallDescriptor* const> descriptors);
  [[nodiscard]] bool was_time_sliced() const { return node_map_ && node_map_->time_sliced(); }

  /// Whether its last call had several ranks, all on one GPU.
  [[nodiscard]] bool shared_one_gpu() const {
    return node_map_ && node_map_->on_one_gpu() && size() > 1 && !spans_nodes();
  }

  /// For MPI calls across nodes. A team keeps to the first outlet of its own that it uses.
  Proxy& proxy(const std::shared_ptr<DeviceContext>& device_context,
               const CommConfig::Snapshot& config);

  /// Throws once it has been aborted.
  void check_open() const;
  std::atomic<bool> closed = false;
  CommConfig config;
  /// Null until it is prepared for stream calls. Any thread may use these.
  [[nodiscard]] std::shared_ptr<StreamComm> stream_comm() const;
  std::shared_ptr<StreamComm> exchange_stream_comm(std::shared_ptr<StreamComm> stream_comm);

  Status fallback = Status::ready;
  Links links;  ///< what the other nodes' hardware is known to allow
  Choices choices;
  std::unique_ptr<GraphCheck> graph_check;  ///< null until a call needs it
  /// Nonblocking calls that may yet have to start on a stock component.
  std::atomic<int> backlog = 0;
  /// Set during a blocking call to a stock component, which may call collectives itself.
  bool inside_stock = false;

 private:
  struct Member {
    ShmSegment* shm;
    const Group* group;
  };

  bool read_addresses(std::span<const Address* const> addresses);
  const Group* group_of(int index);

  Process& process_;
  Shape shape_;
  bool knows_neighbors_ = false;
  uint64_t key_ = 0;
  uint64_t generation_ = 0;
  Group private_group_{};  ///< for a team that is not on the board
  Group* group_ = nullptr;
  std::array<Sequence, kSequences> sequences_{};
  std::optional<bool> connected_;
  std::unique_ptr<const Cluster> cluster_;
  std::span<const int> locals_;
  std::vector<Member> members_;
  std::vector<uint64_t> network_ids_;
  std::vector<uint64_t> leader_ids_;
  std::string conflict_;
  std::shared_ptr<const NodeMap> node_map_;
  std::array<std::atomic<uint64_t>, counter_end> counters_{};
  uint64_t incarnation_ = 0;
  std::optional<NicConfig> nic_config_;
  std::map<std::shared_ptr<DeviceContext>, std::unique_ptr<Proxy>> proxies_;
  mutable std::mutex stream_comm_mutex_;
  std::shared_ptr<StreamComm> stream_comm_;
};

}  // namespace gpucoll

struct gpucoll_team {
  std::shared_ptr<gpucoll::Team> team;
};
