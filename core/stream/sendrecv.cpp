// Plans the sendrecv kernel for a group's sends and receives, with a queue for each peer and
// direction.

#include "core/stream/launch.hpp"
#include "core/tuning/cost.hpp"

namespace gpucoll {
namespace {

class SendRecvPlanner {
 public:
  SendRecvPlanner(const StreamComm& comm, Launch& launch)
      : comm_(comm), team_(comm.team()), launch_(launch) {}

  void plan() {
    // For each peer, this holds the messages received and then those sent.
    std::map<int, std::array<std::vector<Message>, 2>> traffic;
    for (const StreamOp* op : launch_.ops) {
      const bool sends = !op->input.empty();
      const Block& block = (sends ? op->input : op->output)[0];
      traffic[block.peer][sends ? 1 : 0].push_back(
          {reinterpret_cast<std::byte*>(block.offset), block.bytes});
    }
    if (const auto own = traffic.extract(team_.rank()))
      copy_to_self(own.mapped()[1], own.mapped()[0]);
    if (traffic.size() > kMaxLinks)
      throw Error(Error::Kind::usage, "a group's sends and receives have more than {} peers",
                  kMaxLinks);
    launch_.program.channels = 1;
    for (const auto& [peer, messages] : traffic) add_peer(peer, messages);

    Program& program = launch_.program;
    program.kernel = KernelKind::sendrecv;
    program.steps = peer_queues_.size();
    program.threads = kMaxThreads;
    launch_.spilled_body = write_body(
        {std::as_bytes(std::span(peer_queues_)), std::as_bytes(std::span(messages_))}, program);
    launch_.route = {Algorithm::one_shot, Protocol::simple, program.channels,
                     comm_.fifo_shape(false).slot_bytes};
    launch_.estimate = [bytes = std::move(bytes_), hardware = comm_.hardware()] {
      return estimate_sendrecv(bytes, hardware);
    };
    describe_for_proxy_thread();
  }

 private:
  void copy_to_self(std::span<const Message> sent, std::span<const Message> received) {
    if (!std::ranges::equal(sent, received, {}, &Message::bytes, &Message::bytes)) {
      throw Error(Error::Kind::usage,
                  "a rank's sends to itself must match its receives, in one group");
    }
    const auto place = [](const Message& message) {
      return Place{reinterpret_cast<uintptr_t>(message.address), false};
    };
    for (size_t i = 0; i < sent.size(); ++i) {
      launch_.afterwards[0].push_back(
          Piece{}.transfer(place(sent[i]), place(received[i]), 0, sent[i].bytes, nullptr));
    }
  }

  void add_peer(int peer, const std::array<std::vector<Message>, 2>& messages) {
    const Cluster& cluster = team_.cluster();
    const bool remote = cluster.node_of(peer) != cluster.node_of(team_.rank());
    const auto [channels, slot_bytes] = comm_.fifo_shape(remote);
    std::vector<Flow>& flows = launch_.flows;
    const auto index = static_cast<int>(flows.size());
    const Link link = remote ? comm_.proxy().link({index, index * channels, 0, channels},
                                                  Protocol::simple, channels, slot_bytes)
                             : comm_.message_link(cluster.index_of(peer));
    if (remote) flows.push_back({link});

    for (const bool sends : {false, true}) {
      const auto first = static_cast<uint32_t>(messages_.size());
      for (const Message& message : messages[sends ? 1 : 0]) {
        messages_.push_back(message);
        bytes_.push_back({message.bytes, slot_bytes, channels, remote, sends});
        launch_.program.channels =
            std::clamp<uint64_t>(ceil_div(message.bytes, slot_bytes), launch_.program.channels,
                                 std::max(launch_.program.channels, channels));
        if (remote)
          (sends ? flows.back().sends : flows.back().receives)
              .push_back({team_.network_id(peer), {message.bytes, 0, 0, 0, 0, 0, 0}});
      }
      if (messages_.size() > first)
        peer_queues_.push_back(
            {link, first, static_cast<uint32_t>(messages_.size()), slot_bytes, channels, sends});
    }
  }

  /// The proxy thread sees only the queues that leave the node.
  void describe_for_proxy_thread() {
    Program& program = launch_.job.program;
    program.kernel = KernelKind::sendrecv;
    program.steps = peer_queues_.size();
    program.channels = program.width = comm_.fifo_shape(true).channels;
    program.chunk_bytes = program.slot_bytes = comm_.fifo_shape(true).slot_bytes;
    launch_.job.tag = comm_.tag(StreamResources::kMessages);
  }

  const StreamComm& comm_;
  const Team& team_;
  Launch& launch_;
  std::vector<PeerQueue> peer_queues_;
  std::vector<Message> messages_;
  std::vector<MessageCost> bytes_;
};

}  // namespace

Launch plan_messages(const StreamComm& comm, std::span<const StreamOp* const> ops) {
  Launch launch;
  launch.ops.assign(ops.begin(), ops.end());
  SendRecvPlanner(comm, launch).plan();
  return launch;
}

}  // namespace gpucoll
