// The datatypes and operations of gpucoll.h. MPI calls their functions when it reduces on the host.

#include "backends/cpu/arithmetic.hpp"
#include "backends/cpu/wide_mean.hpp"
#include "core/api/entry.hpp"

using namespace gpucoll;

namespace {

int size_of(MPI_Datatype type) {
  int bytes = 0;
  PMPI_Type_size(type, &bytes);
  return bytes;
}

template <gpucoll_operator kOperator>
void apply(void* in, void* in_out, int* count,
           MPI_Datatype* type) {  // NOLINT(*-non-const-parameter)
  Process& process = component_engine()->process();
  const gpucoll_element element = process.op_registry.element(*type);
  if (element > GPUCOLL_F64) {
    process.log.print("gpucoll's operations take only integers and real numbers of up to 8 bytes");
    PMPI_Abort(MPI_COMM_WORLD, MPI_ERR_OP);
  }
  reduce_on_host({static_cast<uint8_t>(element), kOperator}, in, in_out,
                 static_cast<uint64_t>(*count) * size_of(*type));
}

template <gpucoll_operator kOperator>
MPI_Op make_op(Scaling scaling = Scaling::none, uint8_t element = GPUCOLL_NO_ELEMENT,
               const Scale& scale = {}) {
  OpRegistry& op_registry = loaded_engine().process().op_registry;
  MPI_Op op = MPI_OP_NULL;
  PMPI_Op_create(apply<kOperator>, 1, &op);
  op_registry.add_op(op, {{element, kOperator}, scaling, scale});
  return op;
}

MPI_Datatype make_type(gpucoll_element element, MPI_Datatype bits, const char* name) {
  OpRegistry& op_registry = loaded_engine().process().op_registry;
  MPI_Datatype type = MPI_DATATYPE_NULL;
  PMPI_Type_contiguous(1, bits, &type);
  PMPI_Type_commit(&type);
  PMPI_Type_set_name(type, name);
  op_registry.add_type(type, element);
  return type;
}

void merge(void* in, void* in_out, int* count,
           MPI_Datatype* /*type*/) {  // NOLINT(*-non-const-parameter)
  merge_means({static_cast<const PartialMean*>(in), static_cast<size_t>(*count)},
              static_cast<PartialMean*>(in_out));
}

/// Also makes the type and the operation with which a stock component averages doubles.
MPI_Op make_average() {
  MPI_Datatype type = MPI_DATATYPE_NULL;
  MPI_Op op = MPI_OP_NULL;
  PMPI_Type_contiguous(2, MPI_DOUBLE, &type);
  PMPI_Type_commit(&type);
  PMPI_Op_create(merge, 1, &op);
  loaded_engine().process().op_registry.set_partial_means({type, op});
  return make_op<GPUCOLL_SUM>(Scaling::average);
}

struct Handles {
  MPI_Datatype float16 = make_type(GPUCOLL_F16, MPI_UINT16_T, "gpucoll_float16");
  MPI_Datatype bfloat16 = make_type(GPUCOLL_BF16, MPI_UINT16_T, "gpucoll_bfloat16");
  MPI_Datatype e4m3 = make_type(GPUCOLL_E4M3, MPI_UINT8_T, "gpucoll_float8_e4m3");
  MPI_Datatype e5m2 = make_type(GPUCOLL_E5M2, MPI_UINT8_T, "gpucoll_float8_e5m2");
  MPI_Op sum = make_op<GPUCOLL_SUM>();
  MPI_Op prod = make_op<GPUCOLL_PROD>();
  MPI_Op min = make_op<GPUCOLL_MIN>();
  MPI_Op max = make_op<GPUCOLL_MAX>();
  MPI_Op avg = make_average();
};

const Handles& handles() {
  static const Handles all;
  return all;
}

template <class Handle>
Handle get(Handle Handles::*member, Handle null) {
  Handle handle = null;
  guarded_call([&] { handle = handles().*member; });
  return handle;
}

}  // namespace

MPI_Datatype gpucoll_float16() { return get(&Handles::float16, MPI_DATATYPE_NULL); }
MPI_Datatype gpucoll_bfloat16() { return get(&Handles::bfloat16, MPI_DATATYPE_NULL); }
MPI_Datatype gpucoll_float8_e4m3() { return get(&Handles::e4m3, MPI_DATATYPE_NULL); }
MPI_Datatype gpucoll_float8_e5m2() { return get(&Handles::e5m2, MPI_DATATYPE_NULL); }
MPI_Op gpucoll_sum() { return get(&Handles::sum, MPI_OP_NULL); }
MPI_Op gpucoll_prod() { return get(&Handles::prod, MPI_OP_NULL); }
MPI_Op gpucoll_min() { return get(&Handles::min, MPI_OP_NULL); }
MPI_Op gpucoll_max() { return get(&Handles::max, MPI_OP_NULL); }
MPI_Op gpucoll_avg() { return get(&Handles::avg, MPI_OP_NULL); }

gpucoll_result gpucoll_premul_sum(const void* scalar, MPI_Datatype type,
                                  gpucoll_residence residence, MPI_Op* op) {
  return guarded_call([&] {
    handles();
    const Process& process = loaded_engine().process();
    const gpucoll_element element =
        type != nullptr ? process.op_registry.element(type) : GPUCOLL_NO_ELEMENT;
    if (element > GPUCOLL_F64)
      throw Error(Error::Kind::argument,
                  "a scalar must be an integer or a real number of up to 8 bytes");
    const Allocation home = process.backend ? process.backend->locate(scalar) : Allocation{};
    // On the CPU backend, all memory counts as both host and device memory.
    const bool on_host = !home.on_device() || home.migrates || home.id == 0;
    Scale scale{};
    if (scalar != nullptr && residence == GPUCOLL_SCALAR_ON_HOST && on_host) {
      std::memcpy(&scale.factor, scalar, size_of(type));
    } else if (scalar != nullptr && residence == GPUCOLL_SCALAR_ON_DEVICE && home.on_device()) {
      scale.factor_at = static_cast<const std::byte*>(scalar) + home.alias;
    } else {
      throw Error(Error::Kind::argument, "the scalar is not where its residence says");
    }
    MPI_Op& result = out(op);
    result = make_op<GPUCOLL_SUM>(Scaling::premultiplied, element, scale);
  });
}
