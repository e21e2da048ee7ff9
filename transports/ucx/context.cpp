#include "transports/ucx/context.hpp"

#include <unistd.h>

#include <atomic>
#include <map>
#include <set>

#include "transports/topology/topology.hpp"

namespace gpucoll {
namespace {

/// The text is never freed, since another thread may be reading it.
std::atomic<const std::string*> default_devices = nullptr;

/// The kinds of transport that a context has.
struct UcxTransports {
  bool rdma;
  bool verbs;
  bool ud;
  bool acknowledged;  ///< the NIC acknowledges packets itself, even while its process is stopped
  bool connectionless;
};

bool has_several_roce_subnets() {
  std::set<std::string> subnets;
  for (const Topology::Part& port : read_ports()) {
    if (port.link_layer == LinkLayer::ethernet && !port.subnet.empty()) subnets.insert(port.subnet);
  }
  return subnets.size() > 1;
}

class UcxSettings {
 public:
  UcxSettings(Worker::Role role, const WorkerOptions& options, const UcxTransports& transports)
      : role_(role) {
    choose_devices(options, transports);
    if (role == Worker::Role::stand_in) {
      values_["RNDV_THRESH"] = "inf";
    } else if (role == Worker::Role::keepalive) {
      values_["KEEPALIVE_INTERVAL"] = "inf";
      values_[prefixed("TCP_", "CONN_NB")] = "y";
    } else if (transports.rdma) {
      tune_rdma(options, transports);
    } else if (!is_control()) {
      tune_tcp();
    }
    // The older protocols take all of a put's data for host memory.
    if (puts() && ucx_is_at_least(16)) values_["PROTO_ENABLE"] = "y";
  }

  [[nodiscard]] std::shared_ptr<ucp_context> open() const {
    ucp_config_t* config = nullptr;
    GPUCOLL_UCX(ucp_config_read, nullptr, nullptr, &config);
    const std::shared_ptr<ucp_config_t> owner(config, ucx().ucp_config_release);
    for (const auto& [name, value] : values_)
      GPUCOLL_UCX(ucp_config_modify, config, name.c_str(), value.c_str());
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
    params.features = is_control() ? UCP_FEATURE_AM | UCP_FEATURE_WAKEUP : UCP_FEATURE_TAG;
    if (puts()) params.features |= UCP_FEATURE_RMA;
    params.estimated_num_eps = endpoints_;
    ucp_context_h context = nullptr;
    const WithoutMemoryHooks unhooked;
    GPUCOLL_UCX(ucp_init_version, UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context);
    return {context, ucx().ucp_cleanup};
  }

  friend bool operator==(const UcxSettings&, const UcxSettings&) = default;

 private:
  [[nodiscard]] bool is_control() const {
    return role_ == Worker::Role::control || role_ == Worker::Role::keepalive;
  }
  [[nodiscard]] bool puts() const { return role_ == Worker::Role::stand_in || sends_by_rdma_; }

  void choose_devices(const WorkerOptions& options, const UcxTransports& transports) {
    if (const std::string* devices = default_devices) suggest("NET_DEVICES", devices->c_str());
    if (!options.devices.empty()) values_["NET_DEVICES"] = options.devices;
    if (role_ == Worker::Role::data_over_tcp) values_["TLS"] = "tcp";
    if (role_ == Worker::Role::stand_in) {
      values_["TLS"] = options.with_cuda ? "mm,cuda_copy,cuda_ipc" : "mm";
    } else if (!options.with_cuda || transports.rdma) {
      // Disabling the accelerators leaves cuda_ipc, a shared-memory device that needs cuda_copy.
      values_["SHM_DEVICES"] = "";
      // Otherwise UCX would start even where it finds no network.
      values_["SELF_DEVICES"] = "";
    }
    if (!options.with_cuda) values_["ACC_DEVICES"] = "";
    // UCX would warn about the disabled transports if UCX_TLS names them.
    values_["WARN_INVALID_CONFIG"] = "n";
    // Otherwise the first send allocates and frees device memory, which waits for running kernels.
    if (options.with_cuda && ucx_is_at_least(18)) values_["RNDV_FRAG_MEM_TYPES"] = "host";
  }

  /// By default TCP cuts a chunk into segments of 8 KiB, and copies and sends each on its own.
  void tune_tcp() {
    suggest("RNDV_THRESH", "inf");
    if (is_set("TCP_TX_SEG_SIZE") || is_set("TCP_RX_SEG_SIZE")) return;
    // This holds the largest chunk, and a header.
    values_[prefixed("TCP_", "TX_SEG_SIZE")] = values_[prefixed("TCP_", "RX_SEG_SIZE")] = "260k";
  }

  void tune_rdma(const WorkerOptions& options, const UcxTransports& transports) {
    sends_by_rdma_ = !is_control();
    if (sends_by_rdma_) suggest("RNDV_THRESH", "16k");
    // Each control message lies in new memory, which UCX 1.22 would register instead of copying.
    if (is_control()) suggest("ZCOPY_THRESH", "inf");
    // UCX probes over UD, which a stopped process does not answer. `Network::check` probes instead.
    values_["KEEPALIVE_INTERVAL"] = "inf";
    // Told of many peers, UCX prefers DC to RC, so that its memory does not grow with them. Without
    // DC it would prefer UD.
    if (transports.connectionless) endpoints_ = options.job_size;
    if (!transports.verbs) return;
    // A first control message may find its receiver stopped, but data goes only to a rank that has
    // just announced itself. UD sets up the connections of both.
    if (transports.ud && (is_control() || !transports.acknowledged)) suggest("UD_TIMEOUT", "900s");
    // A control worker has all NICs, and an older UCX assumes that any RoCE port reaches any other.
    // If no end prefers its nearest NIC, both choose their first, and so stay on one rail.
    if (is_control() && !ucx_is_at_least(19) && has_several_roce_subnets())
      values_[prefixed("IB_", "PREFER_NEAREST_DEVICE")] = "n";
    if (options.traffic_class != 0)
      values_["IB_TRAFFIC_CLASS"] = std::to_string(options.traffic_class);
    // By default each transport pins 4,096 receive buffers and 1,024 send buffers of up to 8 KiB.
    suggest("IB_RX_QUEUE_LEN", is_control() ? "256" : "512");
    suggest("IB_RX_BUFS_GROW", "128");
    suggest("IB_TX_BUFS_GROW", "128");
  }

  static bool is_set(const std::string& name) {
    return std::getenv(("UCX_" + name).c_str()) != nullptr;
  }

  /// Changes a setting unless the user has.
  void suggest(const std::string& name, const char* value) {
    if (!is_set(name)) values_[name] = value;
  }

  /// Before 1.17, UCX takes a setting of the outermost table of a transport only without its
  /// prefix.
  static std::string prefixed(const char* prefix, const std::string& name) {
    return ucx_is_at_least(17) ? prefix + name : name;
  }

  Worker::Role role_;
  std::map<std::string, std::string> values_;
  size_t endpoints_ = 1;
  bool sends_by_rdma_ = false;
};

/// Returns null if UCX was built without verbs, or cannot load their library.
uct_component_h find_verbs_component() {
  const WithoutMemoryHooks unhooked;
  uct_component_h* components = nullptr;
  unsigned count = 0;
  GPUCOLL_UCX(uct_query_components, &components, &count);
  const std::shared_ptr<uct_component_h> list(components, ucx().uct_release_component_list);
  for (uct_component_h component : std::span(components, count)) {
    uct_component_attr_t about{};
    about.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
    GPUCOLL_UCX(uct_component_query, component, &about);
    if (about.name == std::string_view("ib")) return component;
  }
  return nullptr;
}

bool domain_registers_cuda(uct_component_h component, const std::string& device,
                           [[maybe_unused]] bool dmabuf) {
  uct_md_config_t* config = nullptr;
  GPUCOLL_UCX(uct_md_config_read, component, nullptr, nullptr, &config);
  const std::shared_ptr<uct_md_config_t> owner(config, ucx().uct_config_release);
  uct_md_h domain = nullptr;
  if (ucx().uct_md_open(component, device.c_str(), config, &domain) != UCS_OK) return false;
  const std::shared_ptr<uct_md> opened(domain, ucx().uct_md_close);
  uct_md_attr_t attributes{};
  GPUCOLL_UCX(uct_md_query, domain, &attributes);
#if UCP_API_VERSION >= UCP_VERSION(1, 14)
  if (dmabuf && (attributes.cap.flags & UCT_MD_FLAG_REG_DMABUF) != 0) return true;
#endif
  return (attributes.cap.reg_mem_types & UCS_BIT(UCS_MEMORY_TYPE_CUDA)) != 0;
}

}  // namespace

void set_default_devices(const std::string& devices) { default_devices = new std::string(devices); }

/// The settings depend on the transports, which only a context shows. So this guesses them, and
/// opens a second context if the guess has led to other settings.
UcxContext::UcxContext(Worker::Role role, const WorkerOptions& options) {
  const auto open = [&](const UcxSettings& settings) {
    handle_ = settings.open();
    resources_ =
        capture_text([&](FILE* stream) { ucx().ucp_context_print_info(handle_.get(), stream); });
  };
  // A recent UCX refuses the settings of a transport that it has not loaded.
  const bool likely = role != Worker::Role::data_over_tcp && role != Worker::Role::stand_in &&
                      access("/dev/infiniband", F_OK) == 0 && find_verbs_component() != nullptr;
  const UcxSettings guessed(role, options, {likely, likely, likely, likely, likely});
  open(guessed);
  const bool connectionless = lists(" dc_") || lists(" srd/");
  const UcxSettings fitting(
      role, options,
      {has_rdma(), has_verbs(), lists(" ud_"), connectionless || lists(" rc_"), connectionless});
  if (fitting != guessed) open(fitting);
}

std::string capture_text(const std::function<void(FILE*)>& print) {
  char* printed = nullptr;
  size_t bytes = 0;
  FILE* stream = open_memstream(&printed, &bytes);
  if (stream == nullptr) throw failure_of("open_memstream");
  print(stream);
  std::fclose(stream);
  const std::shared_ptr<char> owner(printed, std::free);
  return {printed, bytes};
}

/// UCP has no such query, but the NIC's memory domain lists the memory types that it registers.
bool nic_registers_cuda(const std::string& nic, bool dmabuf) {
  uct_component_h verbs = find_verbs_component();
  const WithoutMemoryHooks unhooked;
  return verbs != nullptr && domain_registers_cuda(verbs, nic.substr(0, nic.find(':')), dmabuf);
}

}  // namespace gpucoll
