#include "core/call/op_registry.hpp"

#include "util/error.hpp"

namespace gpucoll {

void OpRegistry::add_type(void* type, gpucoll_element element) { types_[element] = type; }

void OpRegistry::add_op(void* op, const Reduction& reduction) {
  const std::lock_guard lock(mutex_);
  ops_[op] = {services_.user_function(op), reduction};
  if (reduction.reducer.op == GPUCOLL_SUM && reduction.scaling == Scaling::none) sum_ = op;
}

gpucoll_element OpRegistry::element(void* type) const {
  for (int element = GPUCOLL_F16; element <= GPUCOLL_E5M2; ++element) {
    if (types_[element] == type) return static_cast<gpucoll_element>(element);
  }
  return services_.element(type);
}

std::optional<Reduction> OpRegistry::find(void* op) const {
  void* function = sum_ != nullptr ? services_.user_function(op) : nullptr;
  if (function == nullptr) return std::nullopt;
  const std::lock_guard lock(mutex_);
  const auto found = ops_.find(op);
  if (found == ops_.end() || found->second.function != function) return std::nullopt;
  return found->second.reduction;
}

Reduction OpRegistry::reduction(void* op, void* type) const {
  const auto given = static_cast<uint8_t>(element(type));
  std::optional own = find(op);
  if (!own) {
    const auto operation = static_cast<uint8_t>(services_.operation(op));
    if (given == GPUCOLL_NO_ELEMENT || operation == GPUCOLL_NO_OPERATOR) return {};
    return {{given, operation}};
  }
  if (given > GPUCOLL_F64)
    throw Error(Error::Kind::argument,
                "gpucoll's operations take only integers and real numbers of up to 8 bytes");
  if (own->reducer.element != GPUCOLL_NO_ELEMENT && own->reducer.element != given) {
    throw Error(Error::Kind::argument, "a premultiplied sum takes only the type of its scalar");
  }
  own->reducer.element = given;
  return *own;
}

}  // namespace gpucoll
