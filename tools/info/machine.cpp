#include "tools/info/machine.hpp"

#include "backends/cuda/cuda.hpp"
#include "tools/perf/gpu.hpp"

namespace gpucoll::info {
namespace {

Machine::Gpu open_gpu(int ordinal, const Topology& topology) {
  Machine::Gpu gpu{};
  try {
    gpu.name = perf::gpu::select(ordinal).memory;
    const std::unique_ptr<Backend> backend = make_cuda_backend();
    if (!backend) throw std::runtime_error("the driver is too old");
    gpu.device = backend->open(backend->locate(perf::gpu::allocate(1).get()).context)->info();
    gpu.site = find_site(topology, gpu.device);
  } catch (const std::exception& error) {
    gpu.failure = error.what();
  }
  return gpu;
}

std::vector<const PeerInfo*> place_ranks(std::vector<PeerInfo>& peers, const Machine& machine) {
  std::vector<Machine::Gpu> gpus = machine.gpus;
  std::erase_if(gpus, [](const Machine::Gpu& gpu) { return !gpu.failure.empty(); });
  if (gpus.empty()) {
    throw Error(Error::Kind::usage,
                "there is no GPU to plan for. Name a file that has one with --topology.");
  }
  std::vector<const PeerInfo*> placed;
  for (PeerInfo& peer_info : peers) {
    const Machine::Gpu& gpu = gpus[placed.size() % gpus.size()];
    peer_info.device = gpu.device;
    peer_info.site = gpu.site;
    peer_info.uplink = machine.topology.uplink_of(gpu.site);
    placed.push_back(&peer_info);
  }
  return placed;
}

}  // namespace

Machine find_machine() {
  Machine machine{.topology = discover_topology(), .real = true};
  for (int ordinal = 0; ordinal < perf::gpu::count(); ++ordinal) {
    machine.gpus.push_back(open_gpu(ordinal, machine.topology));
  }
  return machine;
}

Machine load_machine(const std::string& path, bool mps) {
  constexpr int kMultiprocessors = 132;
  Machine machine{load_topology(path)};
  for (const Topology::Part& part : machine.topology.gpus) {
    const Site site = part.site();
    const int capability = part.capability > 0 ? part.capability : kH100Capability;
    const auto ordinal = static_cast<uint8_t>(machine.gpus.size());
    machine.gpus.push_back({"",
                            site,
                            {.uuid = {ordinal},
                             .multiprocessors = kMultiprocessors,
                             .concurrent = mps,
                             .whole_lines = true,
                             .multicasts = part.nvswitch_links > 0 && capability >= kH100Capability,
                             .exports_dmabuf = true,
                             .rdma_writes = RdmaWrites::ordered,
                             .ordinal = ordinal,
                             .pci = site.pci,
                             .capability = capability}});
  }
  return machine;
}

Job::Job(const Machine& machine, int nodes, int ranks_per_node, const gpucoll_settings& settings)
    : peer_infos_(ranks_per_node),
      cluster_(Cluster::even(nodes, ranks_per_node)),
      node_map_(place_ranks(peer_infos_, machine), cluster_.members(0), 1, ranks_per_node,
                settings) {}

Hardware Job::hardware() const {
  const Hardware own = node_map_.hardware(TransportKind::p2p);
  return cluster_.nodes() > 1 ? NodeMap::across_nodes(own.links, TransportKind::p2p) : own;
}

}  // namespace gpucoll::info
