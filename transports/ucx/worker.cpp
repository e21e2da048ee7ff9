#include "transports/ucx/worker.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <list>
#include <set>
#include <unordered_map>
#include <utility>

#include "transports/ucx/library.hpp"
#include "util/error.hpp"

/// Calls a UCX function, and throws an `Error` that names it if it fails.
#define GPUCOLL_UCX(function, ...) check(ucx().function(__VA_ARGS__), #function)

namespace gpucoll {
namespace {

void check(ucs_status_t status, const char* function) {
  if (status != UCS_OK)
    throw Error(Error::Kind::system, "{} failed: {}", function, ucx().ucs_status_string(status));
}

/// Returns whether the loaded UCX is version 1.`wanted` or later.
bool is_at_least(unsigned wanted) {
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  ucx().ucp_get_version(&major, &minor, &release);
  return major > 1 || minor >= wanted;
}

ucs_memory_type_t type_of(const Worker::Memory& memory) {
  return memory.on_gpu ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
}

class UcxWorker final : public Worker {
 public:
  UcxWorker(Role role, const WorkerOptions& options) : context_(open_context(role, options)) {
    ucp_worker_params_t params{};
    params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    const WithoutMemoryHooks unhooked;
    GPUCOLL_UCX(ucp_worker_create, context_.get(), &params, &worker);
    worker_ = {worker, ucx().ucp_worker_destroy};

    ucp_address_t* address = nullptr;
    size_t bytes = 0;
    GPUCOLL_UCX(ucp_worker_get_address, worker, &address, &bytes);
    address_.assign(reinterpret_cast<std::byte*>(address),
                    reinterpret_cast<std::byte*>(address) + bytes);
    ucx().ucp_worker_release_address(worker, address);
    if (role == Role::control) set_message_handler();
  }

  [[nodiscard]] const Bytes& address() const override { return address_; }
  void progress() override { ucx().ucp_worker_progress(worker_.get()); }
  [[nodiscard]] Traffic traffic() const override { return {messages_, bytes_, receives_}; }

  void connect(uint64_t peer, const Bytes& address) override {
    Connection& connection = connections_[peer];
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(address.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {[](void* broken, ucp_ep_h, ucs_status_t status) {
                            static_cast<Connection*>(broken)->status = status;
                          },
                          &connection};
    const ucs_status_t status = ucx().ucp_ep_create(worker_.get(), &params, &connection.endpoint);
    if (status != UCS_OK) connection = {nullptr, status, "ucp_ep_create"};
  }

  [[nodiscard]] bool knows(uint64_t peer) const override { return connections_.contains(peer); }

  [[nodiscard]] const char* failure(uint64_t peer) const override {
    const auto found = connections_.find(peer);
    const bool fine = found == connections_.end() || found->second.status == UCS_OK;
    return fine ? nullptr : describe(found->second.function, found->second.status);
  }

  void send_message(uint64_t peer, Bytes message) override {
    sweep_outbox();
    count(message.size());
    Connection& connection = connections_.at(peer);
    if (connection.status != UCS_OK) return;
    ucp_request_param_t params = params_for({message.data(), message.size(), false});
    params.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_AM_SEND_FLAG_EAGER;
    void* request = ucx().ucp_am_send_nbx(connection.endpoint, 0, nullptr, 0, message.data(),
                                          message.size(), &params);
    if (UCS_PTR_IS_ERR(request))
      connection = {connection.endpoint, UCS_PTR_STATUS(request), "ucp_am_send_nbx"};
    if (UCS_PTR_IS_PTR(request))
      outbox_.emplace_back(std::move(message), started(request, "ucp_am_send_nbx", false, nullptr));
  }

  bool has_pending_messages() override {
    sweep_outbox();
    return !outbox_.empty();
  }

  std::vector<Bytes> take_messages() override {
    receives_ += inbox_.size();
    return std::exchange(inbox_, {});
  }

  std::optional<int> arm() override {
    int descriptor = -1;
    return ucx().ucp_worker_get_efd(worker_.get(), &descriptor) == UCS_OK &&
                   ucx().ucp_worker_arm(worker_.get()) == UCS_OK
               ? std::optional(descriptor)
               : std::nullopt;
  }

  std::shared_ptr<void> register_memory(const Memory& memory) override {
    ucp_mem_map_params_t params{};
    params.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                        UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    params.address = memory.address;
    params.length = memory.bytes;
    params.memory_type = type_of(memory);
    ucp_mem_h handle = nullptr;
    GPUCOLL_UCX(ucp_mem_map, context_.get(), &params, &handle);
    return {handle,
            [context = context_, address = memory.address, bytes = memory.bytes](ucp_mem_h owned) {
              ucx().ucp_mem_unmap(context.get(), owned);
              ucx().ucm_vm_munmap(address, bytes);  // no hook will invalidate UCX's caches
            }};
  }

  Request send(uint64_t peer, uint64_t tag, const Memory& chunk, bool sync) override {
    const Connection& connection = connections_.at(peer);
    if (connection.status != UCS_OK) return {nullptr, failure(peer)};
    count(chunk.bytes);
    const ucp_request_param_t params = params_for(chunk);
    const auto function = sync ? ucx().ucp_tag_send_sync_nbx : ucx().ucp_tag_send_nbx;
    return started(function(connection.endpoint, chunk.address, chunk.bytes, tag, &params),
                   sync ? "ucp_tag_send_sync_nbx" : "ucp_tag_send_nbx", false, chunk.owner);
  }

  Request receive(uint64_t tag, const Memory& chunk) override {
    ++receives_;
    const ucp_request_param_t params = params_for(chunk);
    return started(
        ucx().ucp_tag_recv_nbx(worker_.get(), chunk.address, chunk.bytes, tag, UINT64_MAX, &params),
        "ucp_tag_recv_nbx", true, chunk.owner);
  }

  [[nodiscard]] bool pending(const Request& request) const override {
    return request.handle && ucx().ucp_request_check_status(request.handle.get()) == UCS_INPROGRESS;
  }

  [[nodiscard]] const char* failure(const Request& request) const override {
    const ucs_status_t status =
        request.handle ? ucx().ucp_request_check_status(request.handle.get()) : UCS_OK;
    return status != UCS_OK ? describe(request.function, status) : request.failure;
  }

  [[nodiscard]] bool uses(const std::string& device) const override {
    return resources(context_.get()).find('/' + device + '\n') != std::string::npos;
  }

  [[nodiscard]] bool has_rdma() const override {
    const std::string listed = resources(context_.get());
    return std::ranges::any_of(
        std::array{" rc_", " dc_", " ud_", " srd/", " ugni_"},
        [&](const char* transport) { return listed.find(transport) != std::string::npos; });
  }

  /// With cuda_ipc alone, UCX claims CUDA memory and then cannot create a worker.
  [[nodiscard]] bool has_cuda() const override {
    if (!has_cuda_) {
      const std::shared_ptr context = open_context(Role::data, {.with_cuda = true});
      has_cuda_ = resources(context.get()).find(" cuda_copy/") != std::string::npos;
    }
    return *has_cuda_;
  }

  /// UCP has no such query, but the NIC's memory domain lists the memory types that it registers.
  [[nodiscard]] bool reaches_gpu(const std::string& nic, bool dmabuf) const override {
    const WithoutMemoryHooks unhooked;
    uct_component_h* components = nullptr;
    unsigned count = 0;
    GPUCOLL_UCX(uct_query_components, &components, &count);
    const std::shared_ptr<uct_component_h> list(components, ucx().uct_release_component_list);
    for (uct_component_h component : std::span(components, count)) {
      uct_component_attr_t about{};
      about.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
      GPUCOLL_UCX(uct_component_query, component, &about);
      if (about.name == std::string_view("ib"))
        return registers_cuda(component, nic.substr(0, nic.find(':')), dmabuf);
    }
    return false;
  }

 private:
  struct Connection {
    ucp_ep_h endpoint = nullptr;
    ucs_status_t status = UCS_OK;
    const char* function = "the connection";  ///< what has failed
  };

  /// The returned string lives as long as the worker.
  [[nodiscard]] const char* describe(const char* function, ucs_status_t status) const {
    return failures_.insert(fmt::format("{} failed: {}", function, ucx().ucs_status_string(status)))
        .first->c_str();
  }

  static std::shared_ptr<ucp_context> open_context(Role role, const WorkerOptions& options) {
    ucp_config_t* config = nullptr;
    GPUCOLL_UCX(ucp_config_read, nullptr, nullptr, &config);
    const std::shared_ptr<ucp_config_t> owner(config, ucx().ucp_config_release);
    if (!options.devices.empty())
      GPUCOLL_UCX(ucp_config_modify, config, "NET_DEVICES", options.devices.c_str());
    if (!options.with_cuda) {
      GPUCOLL_UCX(ucp_config_modify, config, "ACC_DEVICES", "");
      // Disabling the accelerators leaves cuda_ipc, a shared-memory device that needs cuda_copy.
      GPUCOLL_UCX(ucp_config_modify, config, "SHM_DEVICES", "");
      // Otherwise UCX would start even where it finds no network.
      GPUCOLL_UCX(ucp_config_modify, config, "SELF_DEVICES", "");
      // UCX would warn about the disabled transports if UCX_TLS names them.
      GPUCOLL_UCX(ucp_config_modify, config, "WARN_INVALID_CONFIG", "n");
    }
    // Otherwise the first send allocates and frees device memory, which waits for running kernels.
    if (options.with_cuda && is_at_least(18))
      GPUCOLL_UCX(ucp_config_modify, config, "RNDV_FRAG_MEM_TYPES", "host");
    if (role == Role::data_over_tcp) tune_tcp(config);
    if (role == Role::keepalive) {
      GPUCOLL_UCX(ucp_config_modify, config, "KEEPALIVE_INTERVAL", "inf");
      modify(config, "TCP_", "CONN_NB", "y");
    }
    if (role == Role::data && options.traffic_class != 0)
      modify(config, "IB_", "TRAFFIC_CLASS", std::to_string(options.traffic_class));
    const bool is_control = role == Role::control || role == Role::keepalive;
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = is_control ? UCP_FEATURE_AM | UCP_FEATURE_WAKEUP : UCP_FEATURE_TAG;
    ucp_context_h context = nullptr;
    const WithoutMemoryHooks unhooked;
    GPUCOLL_UCX(ucp_init_version, UCP_API_MAJOR, UCP_API_MINOR, &params, config, &context);
    return {context, ucx().ucp_cleanup};
  }

  /// By default TCP cuts a chunk into segments of 8 KiB, and copies and sends each on its own.
  static void tune_tcp(ucp_config_t* config) {
    if (std::getenv("UCX_RNDV_THRESH") == nullptr)
      GPUCOLL_UCX(ucp_config_modify, config, "RNDV_THRESH", "inf");
    if (std::getenv("UCX_TCP_TX_SEG_SIZE") != nullptr ||
        std::getenv("UCX_TCP_RX_SEG_SIZE") != nullptr)
      return;
    for (const char* name : {"TX_SEG_SIZE", "RX_SEG_SIZE"}) {
      modify(config, "TCP_", name, "260k");  // the largest chunk, and a header
    }
  }

  /// Before 1.17, UCX takes a transport's setting only without the transport's prefix.
  static void modify(ucp_config_t* config, const char* prefix, const std::string& name,
                     const std::string& value) {
    GPUCOLL_UCX(ucp_config_modify, config, (is_at_least(17) ? prefix + name : name).c_str(),
                value.c_str());
  }

  /// A UCX callback must not create a connection, so the handler only queues each message.
  void set_message_handler() {
    ucp_am_handler_param_t params{};
    params.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_CB |
                        UCP_AM_HANDLER_PARAM_FIELD_ARG | UCP_AM_HANDLER_PARAM_FIELD_FLAGS;
    params.flags = UCP_AM_FLAG_WHOLE_MSG;
    params.arg = &inbox_;
    params.cb = [](void* inbox, const void*, size_t, void* data, size_t bytes,
                   const ucp_am_recv_param_t* about) {
      const auto* begin = static_cast<const std::byte*>(data);
      if ((about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) == 0) {
        static_cast<std::vector<Bytes>*>(inbox)->emplace_back(begin, begin + bytes);
      }
      return UCS_OK;
    };
    GPUCOLL_UCX(ucp_worker_set_am_recv_handler, worker_.get(), &params);
  }

  static bool registers_cuda(uct_component_h component, const std::string& device,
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

  /// Passing the memory type keeps UCX from asking the CUDA driver.
  static ucp_request_param_t params_for(const Memory& memory) {
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE;
    params.memory_type = type_of(memory);
    return params;
  }

  /// UCP lists its resources only as printed text, in lines that end in "transport/device".
  static std::string resources(ucp_context_h context) {
    char* printed = nullptr;
    size_t bytes = 0;
    FILE* stream = open_memstream(&printed, &bytes);
    if (stream == nullptr) throw failure_of("open_memstream");
    ucx().ucp_context_print_info(context, stream);
    std::fclose(stream);
    const std::shared_ptr<char> owner(printed, std::free);
    return {printed, bytes};
  }

  void sweep_outbox() {
    outbox_.remove_if([&](const auto& entry) { return !pending(entry.second); });
  }

  void count(uint64_t bytes) {
    ++messages_;
    bytes_ += bytes;
  }

  /// UCX can cancel only a receive, and only until its message has begun to arrive.
  Request started(void* request, const char* function, bool receives,
                  const std::shared_ptr<void>& owner) {
    if (UCS_PTR_IS_ERR(request)) return {nullptr, describe(function, UCS_PTR_STATUS(request))};
    if (request == nullptr) return {};
    return {{request,
             [this, receives, owner](void* owned) {
               if (receives) ucx().ucp_request_cancel(worker_.get(), owned);
               if (ucx().ucp_request_check_status(owned) == UCS_INPROGRESS)
                 abandoned_.insert(owner);
               ucx().ucp_request_free(owned);
             }},
            nullptr,
            function};
  }

  // UCX may access the next three members until `worker_` is destroyed, so they precede it.
  std::unordered_map<uint64_t, Connection> connections_;
  std::vector<Bytes> inbox_;
  /// Freeing this pinned memory any sooner would wait for kernels that may need this worker.
  std::set<std::shared_ptr<void>> abandoned_;
  std::shared_ptr<ucp_context> context_;
  std::shared_ptr<ucp_worker> worker_;
  std::list<std::pair<Bytes, Request>> outbox_;
  Bytes address_;
  mutable std::set<std::string> failures_;
  mutable std::optional<bool> has_cuda_;  ///< cached, since the query waits for running kernels
  std::atomic<uint64_t> messages_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
  std::atomic<uint64_t> receives_ = 0;
};

}  // namespace

std::unique_ptr<Worker> make_worker(Worker::Role role, const WorkerOptions& options) {
  return std::make_unique<UcxWorker>(role, options);
}

}  // namespace gpucoll
