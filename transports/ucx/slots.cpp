#include "transports/ucx/slots.hpp"

#include "kernels/error.hpp"

namespace gpucoll {

SlotChoice choose_slots(gpucoll_gdr setting, const SlotFacts& facts) {
  if (setting == GPUCOLL_GDR_OFF) return {false, "coll_gpucoll_gdr is off"};
  std::string obstacle;
  if (facts.nics_reach_gpu && facts.writes == RdmaWrites::unordered) {
    obstacle = "the GPU can neither order nor flush a NIC's writes";
  }
  if (!facts.ucx_has_cuda) obstacle = "UCX has no CUDA support, or UCX_TLS leaves out cuda_copy";
  if (setting == GPUCOLL_GDR_ON) {
    if (!obstacle.empty())
      throw Error(Error::Kind::usage, "coll_gpucoll_gdr is on, but ", obstacle);
    return {true, facts.nics_reach_gpu ? "coll_gpucoll_gdr is on"
                                       : "coll_gpucoll_gdr is on. UCX copies them, as no NIC can"};
  }
  if (facts.nics.empty()) return {false, "no RDMA NIC is in use"};
  if (!obstacle.empty()) return {false, obstacle};
  if (!facts.nics_reach_gpu) {
    return {false, facts.nics + " cannot register GPU memory (is nvidia-peermem loaded?)"};
  }
  // Through a CPU's root complex, a NIC reads a GPU more slowly than it reads host memory.
  if (facts.distance > Distance::pcie_switch) {
    return {false, facts.nics + " shares no PCIe switch with the GPU"};
  }
  return {true, facts.nics + " has GPUDirect RDMA, and shares a PCIe switch with the GPU"};
}

}  // namespace gpucoll
