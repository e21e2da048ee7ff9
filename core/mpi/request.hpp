// A nonblocking or persistent call. This class does what only a thread inside MPI may do: it starts
// the call on a stock component, tests it there, and produces the result for the MPI request.
#pragma once

#include "core/mpi/kept_args.hpp"
#include "core/mpi/operation.hpp"
#include "core/mpi/staging/staging.hpp"

namespace gpucoll {

class Request {
 public:
  Request(std::shared_ptr<Team> team, const Call& call);
  ~Request();

  Operation& operation() { return operation_; }
  [[nodiscard]] uint64_t bytes() const { return bytes_; }

  /// Only one thread at a time may poll, and it must not hold the process's mutex.
  void poll();

  // The rest needs that mutex.
  void start(bool alone);
  /// Returns whether polling has nothing more to do. Sets `result` if the MPI request completes.
  bool settle(std::optional<int>& result);

  void* handle = nullptr;  ///< The MPI request.
  bool pending = false;    ///< The engine has yet to settle this request.
  bool listed = false;     ///< The engine polls this request, since its operation is at rest.

 private:
  enum class Stock { uncalled, inactive, active };

  [[nodiscard]] bool persistent() const { return args_.get().form == GPUCOLL_PERSISTENT; }
  [[nodiscard]] Call describe() const;
  void poll_stock();
  bool call_stock();
  void stage();
  bool may_enter_stock();
  void fail_before_stock(const std::exception& error);
  bool restart_stock();
  void finish(int error);

  Process& process_;
  const std::shared_ptr<Team> team_;
  const KeptArgs args_;
  /// A persistent call as it was at its `_init`. The application may free the buffers of a request
  /// that it has not started, even before the ranks have agreed to stage the call.
  const std::optional<Call> initialized_;
  const uint64_t bytes_;
  Operation operation_;
  std::optional<Staging> staging_;
  void* stock_request_ = nullptr;
  Stock stock_ = Stock::uncalled;
  bool staged_ = false;  ///< If this is false, `staging_` only replaces the operation.
  bool loaded_ = false;  ///< The data for the next call or start is in host memory.
  int stock_error_ = 0;  ///< Every start repeats the error of a failed `_init`.
  std::atomic<bool> started_;
  std::optional<int> result_;
};

}  // namespace gpucoll
