// A nonblocking or persistent call, as MPI sees it. Here is what only a thread inside MPI may do:
// start a stock component, test it, and hand back the result. One thread polls at a time.
#pragma once

#include "core/mpi/kept_args.hpp"
#include "core/mpi/operation.hpp"
#include "core/mpi/staging.hpp"

namespace gpucoll {

class Request {
 public:
  Request(Process& process, std::shared_ptr<Team> team, const Call& call);
  ~Request();
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  Operation& operation() { return operation_; }
  [[nodiscard]] uint64_t bytes() const { return bytes_; }

  /// Without the process's mutex.
  void poll();

  // With it.
  void start(bool alone);
  /// Whether polling has nothing more to do. If the application is to be told, sets `result`.
  bool settle(std::optional<int>& result);

  void* handle = nullptr;  ///< the MPI request
  bool pending = false;    ///< progress has yet to settle it
  bool listed = false;  ///< among those that progress polls, which it is once its operation rests

 private:
  enum class Stock { uncalled, inactive, active };

  [[nodiscard]] bool persistent() const { return args_.get().form == GPUCOLL_PERSISTENT; }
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
  const uint64_t bytes_;
  Operation operation_;
  std::optional<Staging> staging_;
  void* stock_request_ = nullptr;
  Stock stock_ = Stock::uncalled;
  bool loaded_ = false;  ///< the data of the next call or start is in host memory
  int stock_error_ = 0;  ///< of a `_init`, which every start repeats
  std::unique_ptr<Marker> default_stream_;
  std::atomic<bool> started_;
  std::optional<int> result_;
};

}  // namespace gpucoll
