// Describes Open MPI, CUDA, the GPUs, their links and the network, one subject at a time.

#include <map>
#include <utility>

#include "tools/info/commands.hpp"
#include "tools/job.hpp"
#include "tools/perf/gpu.hpp"
#include "transports/topology/rates.hpp"
#include "transports/ucx/slots.hpp"

namespace gpucoll::info {
namespace {

class Findings {
 public:
  Findings(std::ostream& out, const Machine& machine)
      : out_(out), machine_(machine), gpus_(machine.gpus) {}

  void print() {
    if (machine_.real) {
      open_mpi();
      cuda();
    }
    gpus();
    std::erase_if(gpus_, [](const Machine::Gpu& gpu) { return !gpu.failure.empty(); });
    discovery();
    links();
    multicast();
    if (machine_.real) mps();
    nics();
    if (machine_.real) ucx();
  }

 private:
  /// Prints one line. Consecutive lines on the same subject name it only once.
  template <class... Args>
  void line(const std::string& subject, fmt::format_string<Args...> format, Args&&... args) {
    out_ << fmt::format("{:11}{}\n", std::exchange(subject_, subject) == subject ? "" : subject,
                        fmt::format(format, std::forward<Args>(args)...));
  }

  void remedy(const std::string& advice) { line(subject_, "  Remedy: {}", advice); }
  static std::string name_of(const Machine::Gpu& gpu) {
    return fmt::format("GPU {}", gpu.device.ordinal);
  }
  static std::string numa_of(int numa) {
    return numa < 0 ? "" : fmt::format(", NUMA node {}", numa);
  }

  /// MPI_T loads Open MPI's components without starting a job.
  void open_mpi() {
    int level = 0;
    int index = 0;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &level);
    const bool found = MPI_T_cvar_get_index("coll_gpucoll_priority", &index) == MPI_SUCCESS;
    MPI_T_finalize();
    line("Open MPI", "{}, which {} gpucoll", mpi_version(), found ? "finds" : "does not find");
    if (!found)
      remedy("Source gpucoll's env.sh, and leave gpucoll in OMPI_MCA_coll if that is set.");
  }

  void cuda() {
#ifdef GPUCOLL_WITH_CUDA
    const auto version = [](int code) {
      return fmt::format("{}.{}", code / 1000, code % 1000 / 10);
    };
    int driver = 0;
    int count = 0;
    cudaDriverGetVersion(&driver);
    line("CUDA", "built with {}, {}", version(CUDART_VERSION),
         driver > 0 ? "driver for " + version(driver) : "no driver");
    const cudaError_t error = cudaGetDeviceCount(&count);
    if (driver / 1000 < CUDART_VERSION / 1000) {
      remedy("Install NVIDIA's driver for CUDA " + version(CUDART_VERSION) +
             ". Without a GPU, use coll_gpucoll_backend=cpu.");
    } else if (error != cudaSuccess) {
      line("CUDA", "unusable: {}", cudaGetErrorString(error));
      remedy(
          "Check nvidia-smi and CUDA_VISIBLE_DEVICES, and on an NVSwitch that Fabric Manager "
          "runs.");
    }
#else
    line("CUDA", "none: gpucoll was built without it");
    remedy(
        "Install the CUDA toolkit, and build again. Without a GPU, use coll_gpucoll_backend=cpu.");
#endif
  }

  void gpus() {
    if (gpus_.empty()) line("GPUs", "none");
    for (size_t ordinal = 0; ordinal < gpus_.size(); ++ordinal) {
      const Machine::Gpu& gpu = gpus_[ordinal];
      if (gpu.failure.empty()) {
        line("GPUs", "{}: {}{}{}{}", name_of(gpu), gpu.name, gpu.name.empty() ? "" : ", ",
             pci_text(gpu.site.pci), numa_of(gpu.site.numa));
        continue;
      }
      line("GPUs", "GPU {} is unusable: {}", ordinal, gpu.failure);
      remedy(
          "Check with nvidia-smi that it is free, and that --with-cuda-arch included its "
          "architecture.");
    }
    if (!gpus_.empty() && gpus_.size() < machine_.topology.gpus.size()) {
      line(
          "GPUs",
          "CUDA hides {} more. Ranks can still use their memory, unless a device cgroup forbids it",
          machine_.topology.gpus.size() - gpus_.size());
    }
  }

  static std::string link_between(const Site& a, const Site& b) {
    const Distance way = distance(a, b);
    if (way != Distance::nvlink) return std::string(gpucoll::name_of(way));
    const bool switched = std::min(a.nvswitch_links, b.nvswitch_links) > 0;
    return fmt::format("{} x{}", switched ? "nvswitch" : "nvlink", nvlinks_between(a, b));
  }

  void discovery() {
    std::map<std::string, std::string> ordinals;
    bool unseen_nvlinks = false;
    bool unseen_tree = false;
    for (const Machine::Gpu& gpu : gpus_) {
      if (gpu.site.evidence == Evidence::given) continue;
      ordinals[describe_evidence(gpu.site)] += fmt::format(" {}", gpu.device.ordinal);
      unseen_nvlinks |= may_have_unseen_nvlinks(gpu.site, gpu.device);
      unseen_tree |= gpu.site.bridges[0] == 0;
    }
    for (const auto& [finding, list] : ordinals) line("Discovery", "GPU{}: {}", list, finding);
    if (unseen_nvlinks) remedy(kNvmlRemedy);
    if (unseen_tree) remedy(kPciTreeRemedy);
  }

  void links() {
    if (gpus_.size() < 2) return line("Links", "none: they need two GPUs");
    for (const Machine::Gpu& gpu : gpus_) {
      std::map<std::pair<std::string, int>, std::string> peers;
      for (const Machine::Gpu& peer : gpus_) {
        if (&peer != &gpu)
          peers[{link_between(gpu.site, peer.site), rate_between(gpu.site, peer.site)}] +=
              fmt::format(" {}", peer.device.ordinal);
      }
      std::string list;
      for (const auto& [link, ordinals] : peers)
        list += fmt::format("{}{} to{} ({} GB/s)", list.empty() ? "" : "; ", link.first, ordinals,
                            link.second / 1000);
      line("Links", "{}: {}", name_of(gpu), list);
      if (machine_.real) peer_access(gpu);
    }
  }

  void peer_access([[maybe_unused]] const Machine::Gpu& gpu) {
#ifdef GPUCOLL_WITH_CUDA
    std::string refused;
    for (const Machine::Gpu& peer : gpus_) {
      int able = 0;
      cudaDeviceCanAccessPeer(&able, static_cast<int>(gpu.device.ordinal),
                              static_cast<int>(peer.device.ordinal));
      if (able == 0 && &peer != &gpu) refused += fmt::format(" {}", peer.device.ordinal);
    }
    if (refused.empty()) return;
    line("Links", "{} cannot use the memory of{}, so those pairs use host memory", name_of(gpu),
         refused);
    remedy(
        "Turn off PCIe ACS, and set the IOMMU to passthrough. Some GPUs have no peer access at "
        "all.");
#endif
  }

  void multicast() {
    if (gpus_.size() < 2) {
      line("Multicast", "unusable: NVLS needs two GPUs or more");
      return remedy("None is needed. coll_gpucoll_nvls=emulate runs its kernels without a switch.");
    }
    const auto lacking =
        std::ranges::find_if(gpus_, [](const Machine::Gpu& gpu) { return !gpu.device.multicasts; });
    if (lacking == gpus_.end()) {
      if (machine_.real) return line("Multicast", "on every GPU. --self-test tries it");
      return line("Multicast", "assumed, for GPUs on an NVSwitch");
    }
    const bool is_old = lacking->device.capability < kH100Capability;
    if (is_old || lacking->site.nvswitch_links == 0) {
      line("Multicast", "unusable: {} is {}", name_of(*lacking),
           is_old ? "older than Hopper" : "on no NVSwitch");
      return remedy("None. Other algorithms take the place of NVLS.");
    }
    line("Multicast", "unusable: the driver offers none on {}", name_of(*lacking));
    remedy("It needs a driver for CUDA 12.2, and Fabric Manager running.");
  }

  void mps() {
    if (gpus_.empty()) return line("MPS", "unusable: there is no GPU");
    if (gpus_[0].device.concurrent)
      return line("MPS", "on: ranks that share a GPU run their kernels together");
    line("MPS", "off: ranks that share a GPU are time-sliced");
    remedy("If ranks do share one, start nvidia-cuda-mps-control -d.");
  }

  void nics() {
    const Topology& topology = machine_.topology;
    if (topology.nics.empty()) {
      line("NICs", "no active RDMA port, so nodes talk over TCP");
      return remedy("If the node has InfiniBand or RoCE, see that ibstat shows a port as Active.");
    }
    const std::vector fabric = topology.fabric();
    for (const Topology::Part& nic : topology.nics) {
      std::string users = std::ranges::count(fabric, &nic) == 0 ? ", not on the fabric" : "";
      for (const Machine::Gpu& gpu : gpus_) {
        if (std::ranges::count(topology.nics_for(gpu.site), &nic) == 0) continue;
        users += fmt::format("{}{} ({})", users.empty() ? ", for " : ", ", name_of(gpu),
                             gpucoll::name_of(distance(gpu.site, nic.site())));
      }
      line("NICs", "{}{}{}{}", nic.name, port_of(nic), numa_of(nic.numa), users);
    }
  }

  static std::string port_of(const Topology::Part& nic) {
    std::string text;
    if (nic.link_layer != LinkLayer::unknown)
      text += fmt::format(", {}", gpucoll::name_of(nic.link_layer));
    if (nic.gbps > 0) text += fmt::format(", {} Gb/s", nic.gbps);
    return nic.subnet.empty() ? text : fmt::format("{}, subnet {}", text, nic.subnet);
  }

  void ucx() {
    std::unique_ptr<Worker> worker;
    try {
      worker = make_worker(Worker::Role::control);
      if (worker) {
        line("UCX", "{}RDMA, {}CUDA", worker->has_rdma() ? "" : "no ",
             worker->has_cuda() ? "" : "no ");
        if (ucx_lacks_fabric(machine_.topology, worker->has_rdma(), worker->has_srd())) {
          line("UCX", "no fast transport for this node's fabric");
          remedy("None, if Open MPI uses that fabric, as with pml cm: it then carries the data.");
        }
      } else {
        line("UCX", "none: gpucoll was built without it, so calls across nodes are staged");
        remedy("Install libucx-dev, and build again.");
      }
    } catch (const Error& error) {
      line("UCX", "unusable: {}", error.what());
      remedy("Check UCX_NET_DEVICES and UCX_TLS.");
    }
    if (!worker || gpus_.empty())
      return line("GPUDirect", "unusable: there is no {}", worker ? "GPU" : "UCX");
    for (const Machine::Gpu& gpu : gpus_) {
      const SlotChoice slots = choose_slots(
          GPUCOLL_GDR_AUTO, choose_nics(*worker, machine_.topology, gpu.site, gpu.device).facts);
      line("GPUDirect", "{}: {}used, since {}", name_of(gpu), slots.in_device ? "" : "not ",
           slots.reason);
      if (!slots.in_device) remedy(slots.remedy);
    }
  }

  std::ostream& out_;
  const Machine& machine_;
  std::vector<Machine::Gpu> gpus_;
  std::string subject_;
};

}  // namespace

void print_findings(std::ostream& out, const Machine& machine) { Findings(out, machine).print(); }

}  // namespace gpucoll::info
