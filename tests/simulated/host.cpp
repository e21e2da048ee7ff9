// Shows a process the rest of the simulated machine, as soon as the stand-in driver is loaded:
// hwloc gets the PCI tree and the NUMA nodes as XML, and NVML's stand-in is loaded.

#include <dlfcn.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "tests/simulated/machines.hpp"

namespace gpucoll::simulated {
namespace {

std::string object(std::string_view type, const std::string& attributes,
                   const std::string& children = "") {
  return fmt::format("<object type=\"{}\" {}>\n{}</object>\n", type, attributes, children);
}

std::string sets(unsigned cpus, unsigned nodes) {
  return fmt::format(
      R"(cpuset="{0:#x}" complete_cpuset="{0:#x}" nodeset="{1:#x}" complete_nodeset="{1:#x}")",
      cpus, nodes);
}

/// A PCI bridge at `bus` and `device`, to the buses from `first` to `last`.
std::string bridge(unsigned domain, unsigned bus, unsigned device, unsigned first, unsigned last,
                   const std::string& children) {
  return object(
      "Bridge",
      fmt::format(R"(bridge_type="1-1" bridge_pci="{0:04x}:[{1:02x}-{2:02x}]" )"
                  R"(pci_busid="{0:04x}:{3:02x}:{4:02x}.0" pci_type="0604 [1000:c030] [0:0] 00")",
                  domain, first, last, bus, device),
      children);
}

/// A host bridge and its root port, with the GPUs from `first` to `last` below them.
std::string pci_tree(int first, int last) {
  const auto [domain, root, end, numa] = machine().gpus[last];
  const Model& model = machine().model;
  const double gigabytes = 0.12308 * (1U << model.pcie_generation) * model.pcie_lanes;
  std::string tree;
  for (int gpu = first; gpu <= last; ++gpu) {
    const unsigned bus = machine().gpus[gpu].bus;
    const std::string device = object(
        "PCIDev",
        fmt::format(R"(pci_busid="{}" pci_type="0302 [10de:{:04x}] [0:0] a1" pci_link_speed="{}")",
                    machine().address(gpu), model.pci_device, gigabytes));
    tree += first == last ? device : bridge(domain, root + 2, gpu - first, bus, bus, device);
  }
  if (first < last) tree = bridge(domain, root + 1, 0, root + 2, end, tree);
  return object(
      "Bridge",
      fmt::format(R"(bridge_type="0-1" bridge_pci="{:04x}:[{:02x}-{:02x}]")", domain, root, end),
      bridge(domain, root, 1, root + 1, end, tree));
}

/// The NUMA node of a Grace Hopper's GPU memory, numbered as Linux does on four superchips.
int gpu_memory_node(int gpu) { return 4 + 8 * gpu; }

/// A socket has one processor. This function adds the socket's NUMA nodes to `all_nodes`.
std::string package(int numa, unsigned& all_nodes) {
  const unsigned cpu = 1U << numa;
  const auto memory = [&](int node, const std::string& more, const std::string& children) {
    return object("NUMANode",
                  fmt::format("os_index=\"{}\" {}{}", node, sets(cpu, 1U << node), more), children);
  };
  const std::vector<Gpu>& gpus = machine().gpus;
  unsigned nodes = 1U << numa;
  std::string memories = memory(numa, "", "");
  std::string trees;
  for (int first = 0, gpu = 0; gpu < machine().size(); ++gpu) {
    if (!gpus[gpu].shares_switch(gpus[first])) first = gpu;
    if (gpus[gpu].numa != numa) continue;
    if (gpu + 1 == machine().size() || !gpus[gpu].shares_switch(gpus[gpu + 1]))
      trees += pci_tree(first, gpu);
    if (machine().model.c2c_links == 0) continue;
    nodes |= 1U << gpu_memory_node(gpu);
    memories +=
        memory(gpu_memory_node(gpu), R"( subtype="GPUMemory")",
               fmt::format(R"(<info name="PCIBusID" value="{}"/>)", machine().address(gpu)));
  }
  all_nodes |= nodes;
  const std::string attributes = fmt::format("os_index=\"{}\" {}", numa, sets(cpu, nodes));
  return object("Package", attributes, memories + object("PU", attributes) + trees);
}

std::string hwloc_xml() {
  const int sockets = machine().gpus.back().numa + 1;
  const unsigned cpus = (1U << sockets) - 1;
  unsigned nodes = 0;
  std::string packages;
  for (int numa = 0; numa < sockets; ++numa) packages += package(numa, nodes);
  const std::string attributes =
      fmt::format(R"(os_index="0" {} allowed_cpuset="{:#x}" allowed_nodeset="{:#x}")",
                  sets(cpus, nodes), cpus, nodes);
  return fmt::format("<topology version=\"2.0\">\n{}</topology>\n",
                     object("Machine", attributes, packages));
}

[[gnu::constructor]] void show_machine() {
  const std::string xml = hwloc_xml();
  const int file = memfd_create("machine.xml", 0);
  if (write(file, xml.data(), xml.size()) != std::ssize(xml)) std::abort();
  setenv("HWLOC_XMLFILE", fmt::format("/proc/self/fd/{}", file).c_str(), 1);
  unsetenv("HWLOC_COMPONENTS");  // It would override the file.

  // Once this library is loaded, dlopen finds it by its name alone.
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&show_machine), &self);
  const std::string_view path = self.dli_fname;
  const std::string nvml = fmt::format("{}/libnvidia-ml.so.1", path.substr(0, path.rfind('/')));
  if (machine().has_nvml && dlopen(nvml.c_str(), RTLD_NOW) == nullptr) {
    fmt::print(stderr, "{}\n", dlerror());
    std::abort();
  }
}

}  // namespace
}  // namespace gpucoll::simulated
