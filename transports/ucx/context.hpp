// A UCP context, configured for one of gpucoll's workers and for the transports that it finds.
#pragma once

#include "transports/ucx/library.hpp"
#include "transports/ucx/worker.hpp"

namespace gpucoll {

class UcxContext {
 public:
  UcxContext(Worker::Role role, const WorkerOptions& options);

  [[nodiscard]] const std::shared_ptr<ucp_context>& handle() const { return handle_; }
  /// Returns whether some resource's line, which ends in " transport/device\n", contains `text`.
  [[nodiscard]] bool lists(std::string_view text) const {
    return resources_.find(text) != std::string::npos;
  }
  [[nodiscard]] bool has_rdma() const { return has_verbs() || lists(" ugni_"); }

 private:
  [[nodiscard]] bool has_verbs() const {
    return lists(" rc_") || lists(" dc_") || lists(" ud_") || lists(" srd/");
  }

  std::shared_ptr<ucp_context> handle_;
  std::string resources_;
};

/// Returns what `print` writes to a stream. UCP gives some facts in no other form.
std::string capture_text(const std::function<void(FILE*)>& print);

/// See `Worker::reaches_gpu`.
bool nic_registers_cuda(const std::string& nic, bool dmabuf);

}  // namespace gpucoll
