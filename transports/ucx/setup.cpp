#include "transports/ucx/setup.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "util/hash.hpp"

namespace gpucoll {
namespace {

/// Allows one worker for each core that this rank has to itself, up to four. A rank that is alone
/// on its node has no more channels than that.
int count_tcp_data_workers(int ranks_on_node) {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  const auto share = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN) / ranks_on_node);
  return std::clamp(std::min(CPU_COUNT(&allowed), share), 1, 4);
}

uint64_t hash_subnet(const Topology::Part& nic) {
  return nic.subnet.empty() ? 0 : mix(0, std::as_bytes(std::span(nic.subnet)));
}

/// The stand-in is as good as a NIC can be.
NicChoice choose_stand_in(const Worker& ucx, const Site& gpu, const DeviceInfo& device) {
  return {{device.pci == 0 || ucx.has_cuda(), "the virtual NIC", true, Distance::pcie_switch,
           RdmaWrites::ordered},
          gpu.numa};
}

/// The stand-in's put is a CUDA copy. It would wait forever if it shared a hardware queue with the
/// stream call that needs it.
void require_hardware_queues(const DeviceInfo& device) {
  constexpr int kEnough = 8;  // CUDA's default without MPS
  const char* setting = std::getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  if (setting != nullptr ? std::strtol(setting, nullptr, 10) >= kEnough : !device.concurrent)
    return;
  throw Error(
      Error::Kind::usage,
      "with coll_gpucoll_virtual_nic, stream calls need CUDA_DEVICE_MAX_CONNECTIONS={} or more, "
      "or else coll_gpucoll_gdr=off",
      kEnough);
}

}  // namespace

ProxySetup::ProxySetup(Network& network, const NicConfig& nic_config, Device& device,
                       const Topology& topology, const Site& gpu, const gpucoll_settings& settings,
                       int ranks_on_node)
    : network_(network),
      nic_config_(nic_config),
      info_(device.info()),
      settings_(settings),
      ranks_on_node_(ranks_on_node),
      usable_(with_usable_nics(network.control(), topology, nic_config.devices)),
      nics_(is_stand_in()
                ? choose_stand_in(network.control(), gpu, info_)
                : choose_nics(network.control(), topology, gpu, info_, nic_config.devices)),
      names_(nic_config.devices.empty() || is_stand_in() ? nics_.facts.nics : nic_config.devices) {
  NicConfig key = nic_config;
  key.with_tcp_peers = false;
  device.within(
      [&] { data_workers_ = &network.data_workers(key, [&] { return make_data_workers(); }); });
  const DataWorker& first = data_workers_->front();
  slots_ = slots_for(first.home().abilities());
  if (slots_.in_device && !first.setup().device_slots)
    slots_ = {false, "the process's first GPU has its slots there"};
  if (is_stand_in() && is_gpu() && nic_config.for_streams && slots_.in_device)
    require_hardware_queues(info_);
}

/// CUDA may queue a copy behind a stream call's kernel, which waits for that copy and never yields.
/// So those calls have device slots only if all their chunks go by puts from the arena.
SlotChoice ProxySetup::slots_for(const Worker::Abilities& abilities) const {
  SlotFacts facts = nics_.facts;
  facts.zero_copy = abilities.zero_copy;
  const auto setting = static_cast<gpucoll_gdr>(settings_.gdr);
  const bool puts = abilities.puts && (!is_gpu() || (facts.nics_reach_gpu && puts_device_memory()));
  if (!nic_config_.for_streams) return choose_slots(setting, facts);
  if (nic_config_.with_tcp_peers) return {false, "some node has no RDMA NIC"};
  SlotChoice choice =
      choose_slots(setting == GPUCOLL_GDR_ON && !puts ? GPUCOLL_GDR_AUTO : setting, facts);
  if (!choice.in_device) return choice;
  if (!puts)
    return {false, "stream calls need puts for device slots, and so RC or DC and UCX 1.16"};
  const std::vector fabric = usable_.fabric();
  const bool has_rails = std::ranges::any_of(fabric, [&](const Topology::Part* nic) {
    return !nic->subnet.empty() && nic->subnet != fabric[0]->subnet;
  });
  if (has_rails && setting != GPUCOLL_GDR_ON && !is_stand_in())
    return {false, "stream calls may have to send on another rail"};
  return choice;
}

/// Where the slots lie depends on a worker's abilities, and a worker for slots on the GPU needs
/// other settings. So there may be a second attempt.
std::pair<std::unique_ptr<Worker>, DataWorker::Setup> ProxySetup::make_home(
    const std::string& devices) const {
  const Worker::Role role = is_stand_in() ? Worker::Role::stand_in : Worker::Role::data;
  DataWorker::Setup setup{.options = {.devices = devices,
                                      .traffic_class = nic_config_.traffic_class,
                                      .job_size = network_.job_size()}};
  std::unique_ptr home = make_worker(role, setup.options);
  setup.device_slots = slots_for(home->abilities()).in_device;
  if (setup.device_slots && is_gpu()) {
    setup.options.with_cuda = true;
    setup.options.may_put = nics_.facts.nics_reach_gpu;
    home.reset();
    home = make_worker(role, setup.options);
  }
  if (home->abilities().medium != Worker::Medium::rdma) return {std::move(home), setup};
  const std::vector fabric = usable_.fabric();
  for (const Topology::Part* nic : fabric) {
    if (nic->name == devices) setup.subnet = hash_subnet(*nic);
  }
  for (const Topology::Part* nic : fabric) {
    const uint64_t subnet = hash_subnet(*nic);
    if (subnet != 0 && setup.subnet != 0 && subnet != setup.subnet)
      setup.rails.try_emplace(subnet, nic->name);
  }
  return {std::move(home), setup};
}

std::deque<DataWorker> ProxySetup::make_data_workers() const {
  std::deque<DataWorker> data_workers;
  // A put takes one NIC, so each of several RDMA NICs gets a worker, and a share of the channels.
  const bool lists_several = names_.find(',') != std::string::npos && !names_.starts_with('^');
  std::istringstream list(lists_several && network_.control().has_rdma() ? names_ : "");
  for (std::string name; std::getline(list, name, ',');) {
    if (!network_.control().uses(name)) continue;
    auto [home, setup] = make_home(name);
    if (home->abilities().medium == Worker::Medium::rdma)
      data_workers.emplace_back(std::move(home), std::move(setup), false);
  }
  if (!data_workers.empty()) return data_workers;

  auto [home, setup] = make_home(is_stand_in() ? "" : names_);
  // Slots on the GPU need CUDA calls, which a data worker's own thread must not make.
  const int count = setup.device_slots || home->abilities().medium != Worker::Medium::tcp ? 1
                    : settings_.tcp_threads > 0 ? settings_.tcp_threads
                                                : count_tcp_data_workers(ranks_on_node_);
  data_workers.emplace_back(std::move(home), setup, false);
  while (std::ssize(data_workers) < count)
    data_workers.emplace_back(make_worker(Worker::Role::data, setup.options), setup, true);
  return data_workers;
}

/// CUDA's attribute is not enough. Before Hopper, a GPU may reorder a NIC's writes behind the
/// kernel's read of the counter. With NVLink-C2C, the counter does not even take the PCIe link.
bool ProxySetup::needs_read_back() const {
  if (is_stand_in()) return !is_gpu();
  return info_.rdma_writes != RdmaWrites::ordered || info_.capability < kH100Capability ||
         (info_.c2c && nics_.facts.distance <= Distance::pcie_switch);
}

std::string ProxySetup::describe() const {
  const Worker::Abilities abilities = data_workers_->front().home().abilities();
  std::string text = names_.empty() ? "UCX" : "UCX on " + names_;
  if (abilities.medium == Worker::Medium::tcp && data_workers_->size() > 1)
    text += fmt::format(" with {} threads", data_workers_->size());
  if (nic_config_.traffic_class != 0)
    text += fmt::format(", traffic class {}", nic_config_.traffic_class);
  text += ", " + slots_.describe();
  if (abilities.puts) text += "; large chunks go by puts";
  if (!abilities.reports_failures && !is_stand_in()) text += "; a failed transfer ends the process";
  return text;
}

}  // namespace gpucoll
