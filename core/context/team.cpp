#include "core/context/team.hpp"

#include "core/context/reachability.hpp"
#include "util/hash.hpp"

namespace gpucoll {
namespace {

/// Returns the name of the first setting that must be equal on all ranks and is not, if any.
std::string first_difference(const gpucoll_settings& a, const gpucoll_settings& b) {
  if (a.priority != b.priority) return "priority";
  if (a.backend != b.backend) return "backend";
#define GPUCOLL_COMPARE(name) \
  if (a.name != b.name) return #name;
  GPUCOLL_COMMON_SETTINGS(GPUCOLL_COMPARE)
#undef GPUCOLL_COMPARE
  for (int i = 0; i < coll_reduce_local; ++i) {
    if (a.algorithm_of[i] != b.algorithm_of[i])
      return fmt::format("{}_algorithm", kCollectiveNames[i]);
    if (a.protocol_of[i] != b.protocol_of[i])
      return fmt::format("{}_protocol", kCollectiveNames[i]);
  }
  if (a.nvls != b.nvls) return "nvls";
  if (a.zero_copy != b.zero_copy) return "zero_copy";
  if (a.p2p_level != b.p2p_level) return "p2p_level";
  if (a.network != b.network) return "network";
  if (a.virtual_nodes != b.virtual_nodes) return "virtual_nodes";
  return a.gpu_sharing != b.gpu_sharing ? "gpu_sharing" : "";
}

enum { kStockPath, kStagedPath, kRoutedPaths };

uint64_t statistics_id(CallKind kind, int path) {
  return uint64_t{std::bit_cast<uint32_t>(kind)} << 32 | path;
}

}  // namespace

Team::Team(Process& process, const gpucoll_comm& comm)
    : process_(process), config_(process.services.comm, comm.handle, process.settings) {
  shape_.comm = comm;
  key_ = mix(comm.id[0], comm.id[1]);
  if (comm.remote_size == 0 && process.control().has_segment()) {
    for (int rank = 0; rank < size(); ++rank)
      key_ = mix(key_, process.services.comm.member(handle(), rank));
    group_ = process.control().renew_group(key_);
  }
  if (group_ == nullptr) group_ = &private_group_;
  generation_ = group_->generation.load(std::memory_order_relaxed);
  incarnation_ = mix(key_, generation_);
  for (int index = 0; index < kSequences; ++index) {
    sequences_[index].index = static_cast<SequenceIndex>(index);
    sequences_[index].announced = &group_->announced[index];
  }
}

std::string Team::label() const {
  std::string name = process_.services.comm.name(handle());
  std::ranges::replace_if(
      name, [](unsigned char letter) { return letter < ' ' || letter == '\x7f'; }, '?');
  return name.empty() ? name : fmt::format(" [{}]", name);
}

void Team::publish_last_call(gpucoll_collective collective, gpucoll_form form,
                             CallKind::Part part) const {
  if (!process_.control().has_segment()) return;
  process_.control().own().last_call.store({static_cast<uint32_t>(key_), {collective, form, part}},
                                           std::memory_order_relaxed);
}

void Team::count_kernels(CallKind kind, uint64_t bytes, const Route& route) {
  add(counter_kernel_calls, 1);
  add(counter_kernel_bytes, bytes);
  if (route.maps_peers()) add(counter_zero_copy_calls, 1);
  if (!process_.settings.stats) return;
  const int path = kRoutedPaths + static_cast<int>(route.algorithm) * kProtocols +
                   static_cast<int>(route.protocol);
  process_.statistics.count(
      statistics_id(kind, path), [&] { return std::pair(kind.name(), route.name()); }, bytes,
      route.maps_peers());
}

void Team::count_stock(const gpucoll_args& args, uint64_t bytes, bool staged) {
  add(staged ? counter_staged_calls : counter_stock_calls, 1);
  if (staged) add(counter_staged_bytes, bytes);
  if (!process_.settings.stats) return;
  const CallKind kind{args.collective, args.form};
  process_.statistics.count(
      statistics_id(kind, staged ? kStagedPath : kStockPath),
      [&] { return std::pair(kind.name(), std::string(staged ? "staged" : "stock")); }, bytes,
      false);
}

void Team::learn_from(const Vote& result, const std::string& reason) {
  if (spans_nodes()) known_.links.include(result.capabilities.links);
  if (spans_nodes() && result.passes()) process_.report_network(known_.links.through_pml);
  if (result.status < Status::no_zero_copy || result.status > Status::no_kernels) return;
  known_.fallback = std::max(known_.fallback, result.status);
  process_.warn_of_fallback(result.status, result.rank == rank() ? &reason : nullptr);
}

bool Team::is_invited_to(const Call& call) const {
  if (!process_.backend) return false;
  const Invitations& invitations = process_.control().own().invitations;
  const gpucoll_args& args = call.args();
  return invitations.may_include(args.collective) &&
         invitations.include({incarnation(), args.collective, args.root, call.common_bytes()}) &&
         call.has_kernel() && !is_closed();
}

/// After a refusal all ranks of the node get a full invitation, whether or not they had one. So all
/// ranks use theirs up in the same call, and none is left to invite the others again.
void Team::update_invitations(const Signature& signature, const Vote& result) {
  const Invitations::Kind kind(incarnation(), signature);
  if (result.memories.only_host()) return shm(index()).invitations.use_up(kind);
  if (result.status != Status::refused) return shm(index()).invitations.add(kind);
  for (const Member& member : members_) member.shm->invitations.add(kind);
}

CallProxy& Team::proxy(const std::shared_ptr<DeviceContext>& device_context,
                       const CommConfig::Snapshot& config, bool through_pml) {
  if (through_pml)
    return device_context->pml_proxy(process_.pml_mailbox, *process_.network(),
                                     process_.addresses());
  if (!config.has_own_nic_config) return device_context->proxy(*process_.network());
  if (!nic_config_) nic_config_ = nic_config_of(config.settings, false);
  std::unique_ptr<Proxy>& proxy = proxies_[device_context];
  if (!proxy) proxy = device_context->make_proxy(*process_.network(), *nic_config_, incarnation());
  return *proxy;
}

void Team::check_open() const {
  if (closed_) throw Error(Error::Kind::usage, "the communicator has been aborted");
}

std::shared_ptr<StreamComm> Team::stream_comm() const {
  const std::lock_guard lock(stream_comm_mutex_);
  return stream_comm_;
}

void Team::set_stream_comm(std::shared_ptr<StreamComm> stream_comm) {
  const std::lock_guard lock(stream_comm_mutex_);
  stream_comm_.swap(stream_comm);
}

const Shape& Team::shape_for(gpucoll_collective collective) {
  // Open MPI gives a communicator its topology only after the team is made.
  if (is_neighborhood(collective) && !knows_neighbors_) {
    const gpucoll_comm_services& comm = process_.services.comm;
    int sources = 0;
    int destinations = 0;
    comm.degrees(handle(), &sources, &destinations, &shape_.cartesian);
    shape_.sources.resize(sources);
    shape_.destinations.resize(destinations);
    comm.neighbors(handle(), shape_.sources.data(), shape_.destinations.data());
    knows_neighbors_ = true;
  }
  return shape_;
}

bool Team::connect() {
  if (connected_) return *connected_;
  if (group_ == &private_group_) return connected_.emplace(false);
  std::vector<const Address*> addresses;
  for (int member = 0; member < size(); ++member) {
    const Address* address = addresses.emplace_back(process_.addresses().find(handle(), member));
    if (address == nullptr || !address->has_backend) return connected_.emplace(false);
    if (const std::string name = first_difference(addresses[0]->settings, address->settings);
        !name.empty()) {
      conflict_ = fmt::format(
          "coll_gpucoll_{} differs between ranks 0 and {} of a communicator. Give all ranks the "
          "same value.",
          name, member);
    } else if (addresses[0]->rules != address->rules) {
      conflict_ = fmt::format(
          "the rules of coll_gpucoll_tuning_file differ between ranks 0 and {} of a communicator. "
          "Give all ranks the same file.",
          member);
    }
    if (!conflict_.empty()) return connected_.emplace(false);
  }
  return connected_.emplace(read_addresses(addresses));
}

bool Team::try_connect() try { return connect(); } catch (const Error&) {
  return false;
}

bool Team::read_addresses(std::span<const Address* const> addresses) {
  std::vector<uint64_t> hosts;
  for (const Address* address : addresses) hosts.push_back(address->shm.host);
  cluster_ = std::make_unique<Cluster>(hosts);
  const bool spans = cluster_->nodes() > 1;
  if (spans) process_.warn_of_missing_network();
  if (cluster_->widest() > kMaxRanks ||
      (spans && !std::ranges::all_of(addresses, &Address::on_network))) {
    return false;
  }
  locals_ = cluster_->members(node());
  if (spans && network_ids_.empty()) {
    for (const Address* address : addresses) network_ids_.push_back(address->shm.nonce);
    for (int node = 0; node < cluster_->nodes(); ++node)
      leader_ids_.push_back(network_id(cluster_->leader(node)));
  }
  // Attaching may throw, and the next call then tries again.
  members_.clear();
  for (const int member : locals_)
    members_.push_back({&process_.control().attach(addresses[member]->shm), nullptr});
  addresses_.assign(addresses.begin(), addresses.end());
  return true;
}

bool Team::has_announced(int index, const CallId& call_id) {
  return ShmControl::has_announced(shm(index), group_of(index), call_id);
}

GraphState Team::graph_state(int index) {
  const Group* group = group_of(index);
  const bool current =
      group != nullptr && group->generation.load(std::memory_order_acquire) == generation_;
  return current ? group->graph.load(std::memory_order_relaxed) : GraphState::unknown;
}

const ErrorRecord* Team::find_error_record(uint64_t subject) const {
  for (const Member& member : members_) {
    if (const ErrorRecord* record = ShmControl::find_error_record(*member.shm, subject))
      return record;
  }
  return nullptr;
}

std::shared_ptr<const NodeMap> Team::node_map(std::span<CallDescriptor* const> descriptors,
                                              DeviceContext* device_context) {
  const auto peer_info = [&](int member) -> const PeerInfo* {
    const CallDescriptor& descriptor = *descriptors[member];
    return descriptor.idle()
               ? nullptr
               : &shm(member).peer_infos[descriptor.peer_info % ShmSegment::kPeerInfos];
  };
  int sharers = 1;
  bool same = node_map_ != nullptr;
  for (int member = 0; member < std::ssize(descriptors); ++member) {
    sharers = std::max<int>(sharers, descriptors[member]->sharers);
    same = same && node_map_->peer_info(member) == peer_info(member);
  }
  const bool is_new = !same || !node_map_->is_final();
  if (!is_new && node_map_->sharers() == sharers) return node_map_;

  if (!same || node_map_->sharers() != sharers) {
    std::vector<const PeerInfo*> peer_infos(descriptors.size());
    for (int member = 0; member < std::ssize(descriptors); ++member)
      peer_infos[member] = peer_info(member);
    node_map_ = std::make_shared<NodeMap>(std::move(peer_infos), locals_, sharers,
                                          process_.job.ranks_on_node, process_.settings);
  }
  if (!finish_node_map(*this, device_context, node_map_)) return nullptr;
  if (process_.settings.verbose > 0 && index() == 0 && is_new) {
    const std::string place = fmt::format(", node {} of {}", node(), cluster_->nodes());
    process_.log.print("team of {}{}: {}", size(), spans_nodes() ? place : "",
                       node_map_->describe());
  }
  return node_map_;
}

}  // namespace gpucoll
