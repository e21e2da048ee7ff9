#include "core/stream/stream_comm.hpp"

#include "core/agree/errors.hpp"
#include "core/context/reachability.hpp"
#include "core/lower/lower.hpp"

namespace gpucoll {

StreamComm::StreamComm(Team& team, uintptr_t context, bool shares)
    : CollectiveSetup(team, 0),
      context_(context),
      shares_(shares),
      proxy_id_(shares ? Proxy::kSharedStreams : tag_) {}

/// Running kernels may need the windows and the periodic check, so this waits before it drops them.
StreamComm::~StreamComm() {
  try {
    if (periodic_check_.use_count() > 0 && (!shares_ || !windows.empty()))
      resources_->wait_until_drained();
  } catch (const Error&) {
    // The context is broken, so no kernel is running.
  }
  periodic_check_.reset();
  if (stream_watchdog_) stream_watchdog_->close();
  windows.clear();
}

void StreamComm::describe(CallDescriptor& descriptor) {
  if (context_ == 0)
    throw Error(Error::Kind::usage, "this thread has no CUDA context. Call cudaSetDevice first.");
  const std::shared_ptr device_context = process_.device_context({.context = context_});
  process_.load_kernels(*device_context);
  if (shares_) resources_ = device_context->shared_stream_resources().lock();
  if (!resources_) resources_ = std::make_shared<StreamResources>(process_, device_context);
  if (shares_) device_context->shared_stream_resources() = resources_;
  resources_->check();
  descriptor.segment = resources_->segment();
  descriptor.sharers = device_context->sharers();
  if (!team_.spans_nodes()) return;
  proxy_thread_ = &resources_->proxy_thread(nic_config(), proxy_id_);
}

NicConfig StreamComm::nic_config() const {
  return nic_config_of(shares_ ? process_.settings : config_.settings, true);
}

/// Only the vote shows whether all nodes have RDMA.
void StreamComm::choose_proxy() {
  proxy_ = &proxy_thread_->proxy();
  if (!proxy_->has_device_slots() || hardware_.links.nic_rate > 0) return;
  NicConfig config = nic_config();
  config.with_tcp_peers = true;
  proxy_ = &proxy_thread_->second_proxy([&] {
    return resources_->device_context().make_proxy(*process_.network(), config, proxy_id_);
  });
}

void StreamComm::read_descriptors(std::span<CallDescriptor* const> descriptors) {
  std::vector<const PeerInfo*> peer_infos;
  int sharers = 1;
  for (const CallDescriptor* descriptor : descriptors) {
    peers_.push_back({&resources_->attach(descriptor->segment), {}, {}});
    peer_infos.push_back(&peers_.back().peer_infos->at(StreamResources::kCollectives));
    sharers = std::max<int>(sharers, descriptor->sharers);
  }
  node_map_ = std::make_shared<NodeMap>(std::move(peer_infos), team_.locals(), sharers,
                                        process_.job.ranks_on_node, process_.settings);
}

std::optional<Status> StreamComm::try_set_up(std::span<CallDescriptor* const> descriptors,
                                             Capabilities& capabilities) {
  if (!node_map_) read_descriptors(descriptors);
  if (!finish_node_map(team_, &resources_->device_context(), node_map_)) return std::nullopt;
  capabilities.include({node_map_->hardware(TransportKind::p2p).links});
  if (!set_up_nvls_buffer(capabilities)) return std::nullopt;
  transport_ = best_transport(capabilities.fallback);
  try {
    return connect();
  } catch (const Error& error) {
    if (transport_ == TransportKind::shm) throw;
    process_.log.warn_once(
        "peer-memory",
        "rank {} cannot share GPU memory with a peer ({}). Stream calls will "
        "use pinned host memory, which is slower. Leave it 160 MiB of device memory.",
        process_.job.rank, error.what());
    return Status::no_peer_memory;
  }
}

bool StreamComm::set_up_nvls_buffer(Capabilities& capabilities) {
  if (!capabilities.links.multicast || peers_.size() == 1) return true;
  MulticastGroup& group =
      resources_->link_cache(StreamResources::kCollectives).multicast(*node_map_);
  const MulticastGroup::State state = process_.set_up(group);
  nvls_buffer_ = group.nvls_buffer();
  if (state == MulticastGroup::State::failed) capabilities.links.multicast = false;
  return state != MulticastGroup::State::pending;
}

Status StreamComm::connect() {
  bool linked = true;
  for (int index = 0; index < std::ssize(peers_); ++index) {
    if (index == team_.index()) continue;
    Peer& peer = peers_[index];
    const TransportKind kind = node_map_->transport_to(team_.index(), index, transport_);
    const auto link = [&](StreamResources::Purpose purpose, Protocol protocol) {
      const std::optional found =
          resources_->link_cache(purpose).link(kind, peer.peer_infos->at(purpose), protocol);
      linked = linked && found.has_value();
      return found.value_or(Link{});
    };
    for (int protocol = 0; protocol < kProtocols; ++protocol) {
      peer.links[protocol] = link(StreamResources::kCollectives, static_cast<Protocol>(protocol));
    }
    // Messages use the memory of LL's and LL128's slots, which belongs to one pair of ranks.
    // Simple's slots are shared among peers, and would need an entry barrier.
    peer.messages = link(StreamResources::kMessages, Protocol::ll);
  }
  return linked ? Status::ready : Status::again;
}

void StreamComm::conclude(const Capabilities& capabilities) {
  constexpr uint64_t kSmallestSlotBytes = 32 * kKiB;
  constexpr int kNetChannels = 4;
  hardware_ = team_.spans_nodes() ? NodeMap::across_nodes(capabilities.links, transport_)
                                  : node_map_->hardware(transport_);
  hardware_.links.multicast &= capabilities.links.multicast;
  if (team_.spans_nodes()) choose_proxy();

  const gpucoll_settings& settings = config_.settings;
  Hardware limited = hardware_;
  limited.apply_channels(settings);
  const int channels = limited.links.channels;
  local_fifo_shape_ = {
      static_cast<uint16_t>(std::min(
          channels, NodeLinks::ll_channels(resources_->sized_for(StreamResources::kMessages)))),
      NodeLinks::kPairSlotBytes};
  // The sendrecv kernel may have a link to every rank of the other nodes.
  const uint64_t room = hardware_.arena_bytes / 2 / kFifoSlots /
                        std::clamp<int>(team_.size() - team_.cluster().rails(), 1, kMaxLinks);
  const uint64_t net_channels = std::clamp<uint64_t>(
      room / kSmallestSlotBytes, 1,
      std::min(channels, settings.net_channels > 0 ? settings.net_channels : kNetChannels));
  remote_fifo_shape_ = {
      static_cast<uint16_t>(net_channels),
      static_cast<uint32_t>(std::min(largest_net_chunk_bytes(hardware_.links.nic_rate),
                                     round_down(room / net_channels, kChunkGranule)))};

  stream_watchdog_ = std::make_unique<StreamWatchdog>(*this);
  periodic_check_ = process_.periodic_checks.add([this] { watch_peers(); });
  if (process_.settings.verbose > 0 && team_.index() == 0) {
    process_.log.print("stream calls of {} ranks, on {}{}{}", team_.size(),
                       shares_ ? "shared links: " : "links of their own: ", node_map_->describe(),
                       proxy_ != nullptr ? "; " + proxy_->describe() : "");
  }
}

void StreamComm::watch_peers() {
  try {
    stream_watchdog_->check_calls();  // A mismatch may be the cause of any other error.
    check_running();
    check_peers(team_, tag_);
    stream_watchdog_->inspect();
  } catch (const Error& error) {
    stream_watchdog_->note_failure(team_.find_error_record(tag_) == nullptr &&
                                   team_.find_error_record(team_.incarnation()) == nullptr);
    publish_error(team_, tag_, Error::Kind::remote, error.what());
    resources_->fail(error);
  }
}

void StreamComm::check_running() const {
  resources_->check();
  for (size_t index = 0; index < peers_.size(); ++index) {
    if (node_map_->peer_info(static_cast<int>(index))->gone.load(std::memory_order_relaxed)) {
      throw Error(Error::Kind::remote, "rank {} has aborted the communicator",
                  team_.locals()[index]);
    }
  }
}

void StreamComm::check_health() const {
  check();
  stream_watchdog_->check_calls();
  check_running();
  resources_->stream_launcher().drained();  // This throws if a kernel has faulted.
}

void StreamComm::abort() const {
  if (resources_) resources_->abort();
}

}  // namespace gpucoll
