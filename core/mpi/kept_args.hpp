// Keeps a call's arguments valid after the MPI function returns. By then the application may free
// the communicator, the datatypes and the operation, and the Fortran bindings free their arrays.
#pragma once

#include "core/call/call.hpp"

namespace gpucoll {

class KeptArgs {
 public:
  KeptArgs(const gpucoll_services& services, void* comm, const Call& call)
      : services_(services), args_(call.args()) {
    for (void* object : {comm, args_.op, args_.info}) retain(object);
    // With MPI_IN_PLACE, the send arguments of a reduction still hold its type and counts.
    const bool sends = !call.in_place() || args_.op != nullptr;
    keep(args_.send, sends ? call.send().pieces : 0, send_);
    keep(args_.recv, std::max(call.recv().pieces, sends ? 0 : 1), recv_);
  }

  ~KeptArgs() {
    // The reverse order releases the communicator last.
    for (size_t i = retained_.size(); i-- > 0;) services_.release(retained_[i]);
  }

  KeptArgs(const KeptArgs&) = delete;
  KeptArgs& operator=(const KeptArgs&) = delete;

  [[nodiscard]] const gpucoll_args& get() const { return args_; }

 private:
  struct Arrays {
    std::vector<int> counts;
    std::vector<size_t> wide_counts;
    std::vector<int> displacements;
    std::vector<ptrdiff_t> wide_displacements;
    std::vector<void*> types;
  };

  void keep(gpucoll_side& side, int pieces, Arrays& arrays) {
    if (pieces == 0) return;
    copy(side.counts, pieces, arrays.counts);
    copy(side.wide_counts, pieces, arrays.wide_counts);
    copy(side.displacements, pieces, arrays.displacements);
    copy(side.wide_displacements, pieces, arrays.wide_displacements);
    copy(side.types, pieces, arrays.types);
    retain(side.type);
    for (void* type : arrays.types) retain(type);
  }

  template <class T>
  static void copy(const T*& array, int size, std::vector<T>& kept) {
    if (array == nullptr) return;
    kept.assign(array, array + size);
    array = kept.data();
  }

  void retain(void* object) {
    if (object == nullptr) return;
    retained_.push_back(object);
    services_.retain(object);
  }

  const gpucoll_services& services_;
  gpucoll_args args_;
  Arrays send_;
  Arrays recv_;
  std::vector<void*> retained_;
};

}  // namespace gpucoll
