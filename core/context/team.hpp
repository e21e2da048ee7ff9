// A team is gpucoll's state for one communicator. It owns no device memory for MPI calls, so a
// communicator costs almost nothing.
#pragma once

#include "core/context/comm_config.hpp"
#include "core/context/process.hpp"
#include "core/context/sequence.hpp"
#include "core/tuning/choice.hpp"

namespace gpucoll {

class StreamComm;

class Team {
 public:
  /// Needs the process's mutex. It neither waits nor communicates.
  Team(Process& process, const gpucoll_comm& comm);

  // This first part needs no lock.

  [[nodiscard]] Process& process() const { return process_; }
  [[nodiscard]] void* handle() const { return shape_.comm.handle; }
  [[nodiscard]] void* object() const { return shape_.comm.object; }
  [[nodiscard]] int rank() const { return shape_.comm.rank; }
  [[nodiscard]] int size() const { return shape_.comm.size; }
  /// A later communicator may have the same key, but never the same incarnation.
  [[nodiscard]] uint64_t key() const { return key_; }
  [[nodiscard]] uint64_t incarnation() const { return incarnation_; }
  [[nodiscard]] CallId call_id(SequenceIndex sequence, uint64_t number) const {
    return {key_, generation_, sequence, number};
  }
  Sequence& sequence(SequenceIndex index) { return sequences_[index]; }
  const Shape& shape_for(gpucoll_collective collective);
  const CommConfig::Snapshot& read_config() { return config_.read(); }
  /// Returns " [name]" for a message, or nothing if the communicator has no name.
  [[nodiscard]] std::string label() const;

  /// Returns whether this rank votes on a call. Otherwise the call goes straight to the stock
  /// component.
  [[nodiscard]] bool votes_on(const Call& call) const {
    return process_.votes_on(call) || is_invited_to(call);
  }

  /// Publishes a call as the process's latest, for the peers' reports of a stall.
  void publish_last_call(gpucoll_collective collective, gpucoll_form form,
                         CallKind::Part part = CallKind::Part::collective) const;

  void count_kernels(CallKind kind, uint64_t bytes, const Route& route);
  void count_stock(const gpucoll_args& args, uint64_t bytes, bool staged);
  void add(gpucoll_counter counter, uint64_t amount) {
    counters_[counter].fetch_add(amount, std::memory_order_relaxed);
  }
  [[nodiscard]] uint64_t counted(gpucoll_counter counter) const { return counters_[counter]; }

  /// Holds what has been measured of a blocking call, between the call's two operations.
  std::optional<Measurement>& declined_repeat() { return declined_repeat_; }

  /// Marks the team as aborted, and returns whether it was open until now.
  bool close() { return !closed_.exchange(true); }
  [[nodiscard]] bool is_closed() const { return closed_; }
  void check_open() const;

  /// Returns null until the set-up for stream calls has begun.
  [[nodiscard]] std::shared_ptr<StreamComm> stream_comm() const;
  void set_stream_comm(std::shared_ptr<StreamComm> stream_comm);

  // The rest needs the process's mutex.

  /// Attaches the control segments of this node's members, on the first call. Returns whether the
  /// ranks can reach each other, and all ranks get the same answer.
  bool connect();
  /// Returns false in place of an exception. Even then the team knows the other nodes' leaders.
  bool try_connect();
  /// Describes a setting that differs between members, if that has kept the team from connecting.
  [[nodiscard]] const std::string& conflict() const { return conflict_; }

  // These need a connected team. What they return never changes, so they need no lock.
  [[nodiscard]] const Cluster& cluster() const { return *cluster_; }
  [[nodiscard]] bool spans_nodes() const { return !network_ids_.empty(); }
  [[nodiscard]] int node() const { return cluster_->node_of(rank()); }
  /// The ranks of this node. An "index" is a position in this list.
  [[nodiscard]] std::span<const int> locals() const { return locals_; }
  [[nodiscard]] int index() const { return cluster_->index_of(rank()); }
  [[nodiscard]] uint64_t network_id(int rank) const { return network_ids_[rank]; }
  [[nodiscard]] std::span<const uint64_t> leader_ids() const { return leader_ids_; }
  /// Returns all ranks' addresses, or none if the team is not connected.
  [[nodiscard]] std::span<const Address* const> addresses() const { return addresses_; }
  [[nodiscard]] ShmSegment& shm(int index) const { return *members_[index].shm; }

  [[nodiscard]] Group& own_group() const { return *group_; }
  /// Returns null until that member of this node has made the communicator.
  const Group* group_of(int index) {
    Member& member = members_[index];
    if (member.group == nullptr) member.group = ShmControl::find_group(*member.shm, key_);
    return member.group;
  }
  /// Returns whether a member of this node has reached a call.
  bool has_announced(int index, const CallId& call_id);
  [[nodiscard]] GraphState graph_state(int index);
  void publish(GraphState state) const { group_->graph.store(state, std::memory_order_relaxed); }
  /// Searches this node's control segments. The subject is a call's tag, or the incarnation.
  [[nodiscard]] const ErrorRecord* find_error_record(uint64_t subject) const;

  /// Returns the node map for the GPUs that these descriptors name. It is rebuilt if they change.
  /// The result is null while peers are testing their access. See `finish_node_map`.
  std::shared_ptr<const NodeMap> node_map(std::span<CallDescriptor* const> descriptors,
                                          DeviceContext* device_context);
  /// Returns how the ranks shared GPUs in the previous call.
  [[nodiscard]] GpuSharing last_sharing() const {
    return node_map_ ? node_map_->sharing() : GpuSharing();
  }

  /// Returns what earlier votes have shown: the other nodes' links, and any lasting fallback.
  [[nodiscard]] const Capabilities& known() const { return known_; }
  /// `reason` explains this rank's own status.
  void learn_from(const Vote& result, const std::string& reason);
  /// Renews or uses up the invitations to a kind of call, after a vote that has ended in `result`.
  void update_invitations(const Signature& signature, const Vote& result);
  RouteCache& route_cache() { return route_cache_; }

  /// Returns the proxy for MPI calls. A team keeps the first NIC configuration of its own.
  CallProxy& proxy(const std::shared_ptr<DeviceContext>& device_context,
                   const CommConfig::Snapshot& config, bool through_pml);

 private:
  struct Member {
    ShmSegment* shm;
    const Group* group;
  };

  [[nodiscard]] bool is_invited_to(const Call& call) const;
  bool read_addresses(std::span<const Address* const> addresses);

  Process& process_;
  CommConfig config_;
  Shape shape_;
  bool knows_neighbors_ = false;
  uint64_t key_ = 0;
  uint64_t generation_ = 0;
  uint64_t incarnation_ = 0;
  Group private_group_{};  ///< This stands in if the control segment has no group for the team.
  Group* group_ = nullptr;
  std::array<Sequence, kSequences> sequences_{};
  std::array<std::atomic<uint64_t>, counter_end> counters_{};
  std::atomic<bool> closed_ = false;
  std::optional<Measurement> declined_repeat_;

  std::optional<bool> connected_;
  std::string conflict_;
  std::unique_ptr<const Cluster> cluster_;
  std::span<const int> locals_;
  std::vector<Member> members_;
  std::vector<const Address*> addresses_;
  std::vector<uint64_t> network_ids_;
  std::vector<uint64_t> leader_ids_;

  std::shared_ptr<const NodeMap> node_map_;
  Capabilities known_;
  RouteCache route_cache_;
  std::optional<NicConfig> nic_config_;
  std::map<std::shared_ptr<DeviceContext>, std::unique_ptr<Proxy>> proxies_;

  mutable std::mutex stream_comm_mutex_;
  std::shared_ptr<StreamComm> stream_comm_;
};

}  // namespace gpucoll
