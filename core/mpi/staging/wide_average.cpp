#include "core/mpi/staging/wide_average.hpp"

#include "backends/cpu/wide_mean.hpp"
#include "core/context/process.hpp"

namespace gpucoll {
namespace {

uint64_t bytes_in(const std::vector<Piece>& pieces) {
  uint64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.bytes();
  return bytes;
}

}  // namespace

WideAverage::WideAverage(const Process& process, const Reduction& reduction, int ranks,
                         uint64_t bytes)
    : process_(process),
      reduction_(reduction),
      wide_(wide_element(reduction.reducer.element, ranks)) {
  const uint64_t wide_bytes = bytes / reduction.reducer.element_bytes() *
                              Reducer{static_cast<uint8_t>(wide_)}.element_bytes();
  wide_input_ = std::make_unique_for_overwrite<std::byte[]>(wide_bytes);
  wide_output_ = std::make_unique_for_overwrite<std::byte[]>(wide_bytes);
}

WideAverage::WideAverage(const Process& process, const Call& call, gpucoll_args& args)
    : WideAverage(process, call.reduction(),
                  std::max(call.shape().comm.size, call.shape().comm.remote_size), call.bytes()) {
  // The pieces of a reduction follow each other without gaps.
  redirect(args, bytes_in(call.inputs()), bytes_in(call.outputs()));
}

void WideAverage::redirect(gpucoll_args& args, uint64_t input_bytes, uint64_t output_bytes) {
  in_place_ = args.send.buffer == process_.services.in_place;
  input_ = in_place_ ? args.recv.buffer : args.send.buffer;
  output_ = args.recv.buffer;
  input_bytes_ = input_bytes;
  output_bytes_ = output_bytes;
  if (!in_place_) args.send.buffer = wide_input_.get();
  args.recv.buffer = wide_output_.get();

  const gpucoll_type_services& types = process_.services.type;
  const OpRegistry::Handles handles =
      wide_ == kPartialMean
          ? process_.op_registry.partial_means()
          : OpRegistry::Handles{types.predefined_type(wide_), types.predefined_op(GPUCOLL_SUM)};
  args.send.type = args.recv.type = handles.type;
  args.op = handles.op;
}

void WideAverage::load(int ranks) const {
  widen_means(reduction_.reducer, wide_, ranks, input_, input_bytes_,
              (in_place_ ? wide_output_ : wide_input_).get());
}

void WideAverage::store() const {
  narrow_means(reduction_.reducer, wide_, reduction_.scale.divisor, output_, output_bytes_,
               wide_output_.get());
}

}  // namespace gpucoll
