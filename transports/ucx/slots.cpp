#include "transports/ucx/slots.hpp"

#include "util/error.hpp"

namespace gpucoll {

bool ucx_lacks_fabric(const Topology& topology, bool ucx_has_rdma, bool ucx_has_srd) {
  const std::vector fabric = topology.fabric();
  if (fabric.empty()) return false;
  switch (fabric[0]->link_layer) {
    case LinkLayer::slingshot:
    case LinkLayer::omni_path: return true;  // Omni-Path's verbs run in its kernel driver.
    case LinkLayer::efa: return !ucx_has_srd;
    default: return !ucx_has_rdma;
  }
}

Topology with_usable_nics(const Worker& ucx, Topology topology, const std::string& named) {
  std::erase_if(topology.nics, [&](const Topology::Part& nic) {
    return !ucx.uses(nic.name) ||
           (!named.empty() &&
            fmt::format(",{},", named).find(fmt::format(",{},", nic.name)) == std::string::npos);
  });
  return topology;
}

NicChoice choose_nics(const Worker& ucx, const Topology& topology, const Site& gpu,
                      const DeviceInfo& device, const std::string& named) {
  const Topology usable = with_usable_nics(ucx, topology, named);
  const std::vector nics = usable.nics_for(gpu);
  const Site nic = nics.empty() ? gpu : nics[0]->site();
  std::string names;
  for (const Topology::Part* one : nics) names += (names.empty() ? "" : ",") + one->name;
  return {{device.pci == 0 || ucx.has_cuda(), names,
           !nics.empty() && ucx.reaches_gpu(nics[0]->name, device.exports_dmabuf),
           distance(gpu, nic), device.rdma_writes, device.c2c},
          nic.numa};
}

SlotChoice choose_slots(gpucoll_gdr setting, const SlotFacts& facts) {
  if (setting == GPUCOLL_GDR_OFF) return {false, "coll_gpucoll_gdr is off"};
  std::string obstacle;
  if (facts.nics_reach_gpu && facts.writes == RdmaWrites::unordered) {
    obstacle = "the GPU can neither order nor flush a NIC's writes";
  }
  if (!facts.ucx_has_cuda) obstacle = "UCX has no CUDA support, or UCX_TLS leaves out cuda_copy";
  if (setting == GPUCOLL_GDR_ON) {
    if (!obstacle.empty())
      throw Error(Error::Kind::usage, "coll_gpucoll_gdr is on, but {}", obstacle);
    return {true, facts.nics_reach_gpu ? "coll_gpucoll_gdr is on"
                                       : "coll_gpucoll_gdr is on. UCX copies them for the NIC"};
  }
  if (facts.nics.empty())
    return {false, "no RDMA NIC is in use",
            "Bring one up, and let UCX_NET_DEVICES and UCX_TLS include it."};
  if (!obstacle.empty())
    return {false, obstacle,
            facts.ucx_has_cuda ? "Update the driver."
                               : "Use a UCX built --with-cuda, with cuda_copy in UCX_TLS."};
  if (!facts.nics_reach_gpu) {
    return {false, facts.nics + " cannot register GPU memory (is nvidia-peermem loaded?)",
            "Load nvidia-peermem, or use the open kernel driver and UCX 1.14."};
  }
  if (!facts.zero_copy) {
    return {false, "UCX has no zero-copy transport on " + facts.nics,
            "Let UCX_TLS include rc, dc or srd."};
  }
  if (facts.c2c && facts.distance > Distance::pcie_switch && facts.distance <= Distance::numa)
    return {true, facts.nics + " has GPUDirect RDMA, and reaches the GPU over NVLink-C2C"};
  // Through any other CPU's root complex, a NIC reads a GPU more slowly than it reads host memory.
  if (facts.distance > Distance::pcie_switch) {
    return {false, facts.nics + " shares no PCIe switch with the GPU",
            "Set coll_gpucoll_gdr to on if that is quicker."};
  }
  return {true, facts.nics + " has GPUDirect RDMA, and shares a PCIe switch with the GPU"};
}

}  // namespace gpucoll
