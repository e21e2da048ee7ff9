/* The core's services for datatypes and reduction operations. */

#include "coll_gpucoll.h"

static int note_key = MPI_KEYVAL_INVALID;
static MPI_Op host_ops[GPUCOLL_NO_OPERATOR];

static void layout(void* type, struct gpucoll_layout* result) {
  const opal_datatype_t* datatype = &((const ompi_datatype_t*)type)->super;
  result->size = datatype->size;
  result->extent = datatype->ub - datatype->lb;
  result->true_lower_bound = datatype->true_lb;
  result->true_extent = datatype->true_ub - datatype->true_lb;
  result->dense = (datatype->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS) != 0 &&
                  result->true_extent == (int64_t)result->size;
}

static void walk(void* type, bool (*visit)(void*, int64_t, uint64_t), void* context) {
  enum { BATCH = 256 };
  opal_convertor_t* convertor = opal_convertor_create((int32_t)opal_local_arch, 0);
  /* With a null buffer, the addresses that the convertor returns are offsets. */
  opal_convertor_prepare_for_send(convertor, &((ompi_datatype_t*)type)->super, 1, NULL);
  bool wanted = true;
  for (int done = 0; done == 0 && wanted;) {
    struct iovec segments[BATCH];
    uint32_t count = BATCH;
    size_t bytes = 0;
    done = opal_convertor_raw(convertor, segments, &count, &bytes);
    for (uint32_t i = 0; i < count && wanted; ++i) {
      wanted = visit(context, (intptr_t)segments[i].iov_base, segments[i].iov_len);
    }
  }
  OBJ_RELEASE(convertor);
}

static const void* description(void* type, size_t* bytes) {
  const dt_type_desc_t* elements = &((const ompi_datatype_t*)type)->super.desc;
  *bytes = elements->used * sizeof *elements->desc;
  return elements->desc;
}

static int drop_note(MPI_Datatype type, int key, void* note, void* extra) {
  (void)type;
  (void)key;
  (void)extra;
  gpucoll_drop_note(note);
  return MPI_SUCCESS;
}

static void* find_note(void* type) {
  void* note = NULL;
  int found = 0;
  if (note_key != MPI_KEYVAL_INVALID) PMPI(Type_get_attr)(type, note_key, &note, &found);
  return found ? note : NULL;
}

static bool attach_note(void* type, void* note) {
  /* A predefined type is cheap to describe again, and its attribute would outlive the core. */
  if (ompi_datatype_is_predefined(type)) return false;
  if (note_key == MPI_KEYVAL_INVALID) {
    PMPI(Type_create_keyval)(MPI_TYPE_NULL_COPY_FN, drop_note, &note_key, NULL);
  }
  return PMPI(Type_set_attr)(type, note_key, note) == MPI_SUCCESS;
}

void mca_coll_gpucoll_datatypes_close(void) {
  note_key = MPI_KEYVAL_INVALID;
  for (int i = 0; i < GPUCOLL_NO_OPERATOR; ++i) host_ops[i] = NULL;
}

static enum gpucoll_element by_size(size_t bytes, enum gpucoll_element of_1,
                                    enum gpucoll_element of_2, enum gpucoll_element of_4,
                                    enum gpucoll_element of_8) {
  switch (bytes) {
    case 1: return of_1;
    case 2: return of_2;
    case 4: return of_4;
    case 8: return of_8;
    default: return GPUCOLL_NO_ELEMENT;
  }
}

/* Follows Open MPI's own table, so that a type means on the GPU what it means on the host. The one
 * exception is MPI_OFFSET, which that table treats as unsigned. */
static enum gpucoll_element element_of(void* handle) {
  const enum gpucoll_element none = GPUCOLL_NO_ELEMENT;
  if (!ompi_datatype_is_predefined(handle)) return none;
  const ompi_datatype_t* type = handle;
  const size_t bytes = type->super.size;
  if (type == MPI_OFFSET) return by_size(bytes, none, none, GPUCOLL_I32, GPUCOLL_I64);
  switch (ompi_op_ddt_map[type->id]) {
    case OMPI_OP_BASE_TYPE_INT8_T:
    case OMPI_OP_BASE_TYPE_INT16_T:
    case OMPI_OP_BASE_TYPE_INT32_T:
    case OMPI_OP_BASE_TYPE_INT64_T:
    case OMPI_OP_BASE_TYPE_LONG:
    case OMPI_OP_BASE_TYPE_INTEGER:
    case OMPI_OP_BASE_TYPE_INTEGER1:
    case OMPI_OP_BASE_TYPE_INTEGER2:
    case OMPI_OP_BASE_TYPE_INTEGER4:
    case OMPI_OP_BASE_TYPE_INTEGER8:
      return by_size(bytes, GPUCOLL_I8, GPUCOLL_I16, GPUCOLL_I32, GPUCOLL_I64);
    case OMPI_OP_BASE_TYPE_UINT8_T:
    case OMPI_OP_BASE_TYPE_UINT16_T:
    case OMPI_OP_BASE_TYPE_UINT32_T:
    case OMPI_OP_BASE_TYPE_UINT64_T:
    case OMPI_OP_BASE_TYPE_UNSIGNED_LONG:
    case OMPI_OP_BASE_TYPE_LOGICAL:
    case OMPI_OP_BASE_TYPE_BOOL:
    case OMPI_OP_BASE_TYPE_BYTE:
      return by_size(bytes, GPUCOLL_U8, GPUCOLL_U16, GPUCOLL_U32, GPUCOLL_U64);
#ifdef GPUCOLL_HAVE_SHORT_FLOAT
    case OMPI_OP_BASE_TYPE_SHORT_FLOAT:
#endif
    case OMPI_OP_BASE_TYPE_FLOAT:
    case OMPI_OP_BASE_TYPE_DOUBLE:
    case OMPI_OP_BASE_TYPE_REAL:
    case OMPI_OP_BASE_TYPE_REAL2:
    case OMPI_OP_BASE_TYPE_REAL4:
    case OMPI_OP_BASE_TYPE_REAL8:
    case OMPI_OP_BASE_TYPE_DOUBLE_PRECISION:
      return by_size(bytes, none, GPUCOLL_F16, GPUCOLL_F32, GPUCOLL_F64);
#ifdef GPUCOLL_HAVE_SHORT_FLOAT
    case OMPI_OP_BASE_TYPE_C_SHORT_FLOAT_COMPLEX: return GPUCOLL_COMPLEX_F16;
#endif
    case OMPI_OP_BASE_TYPE_C_FLOAT_COMPLEX: return GPUCOLL_COMPLEX_F32;
    case OMPI_OP_BASE_TYPE_C_DOUBLE_COMPLEX: return GPUCOLL_COMPLEX_F64;
    case OMPI_OP_BASE_TYPE_2REAL:
    case OMPI_OP_BASE_TYPE_2DOUBLE_PRECISION:
      return by_size(bytes / 2, none, none, GPUCOLL_PAIR_F32_F32, GPUCOLL_PAIR_F64_F64);
    case OMPI_OP_BASE_TYPE_SHORT_INT:
    case OMPI_OP_BASE_TYPE_2INT:
    case OMPI_OP_BASE_TYPE_LONG_INT:
      return by_size(bytes - sizeof(int), none, GPUCOLL_PAIR_I16_I32, GPUCOLL_PAIR_I32_I32,
                     GPUCOLL_PAIR_I64_I32);
    case OMPI_OP_BASE_TYPE_2INTEGER: return bytes == 8 ? GPUCOLL_PAIR_I32_I32 : none;
    case OMPI_OP_BASE_TYPE_FLOAT_INT: return GPUCOLL_PAIR_F32_I32;
    case OMPI_OP_BASE_TYPE_DOUBLE_INT: return GPUCOLL_PAIR_F64_I32;
    default: return none;
  }
}

static void* const predefined_ops[GPUCOLL_NO_OPERATOR] = {
    [GPUCOLL_SUM] = MPI_SUM,   [GPUCOLL_PROD] = MPI_PROD,     [GPUCOLL_MIN] = MPI_MIN,
    [GPUCOLL_MAX] = MPI_MAX,   [GPUCOLL_LAND] = MPI_LAND,     [GPUCOLL_LOR] = MPI_LOR,
    [GPUCOLL_LXOR] = MPI_LXOR, [GPUCOLL_BAND] = MPI_BAND,     [GPUCOLL_BOR] = MPI_BOR,
    [GPUCOLL_BXOR] = MPI_BXOR, [GPUCOLL_MINLOC] = MPI_MINLOC, [GPUCOLL_MAXLOC] = MPI_MAXLOC};

static void* op_of(enum gpucoll_operator operation) { return predefined_ops[operation]; }

static enum gpucoll_operator operator_of(void* op) {
  enum gpucoll_operator operation = GPUCOLL_SUM;
  while (operation < GPUCOLL_NO_OPERATOR && predefined_ops[operation] != op) ++operation;
  return operation;
}

static void* user_function(void* op) {
  return ompi_op_is_intrinsic(op) ? NULL : (void*)((const ompi_op_t*)op)->o_func.c_fn;
}

static bool admits(void* op, void* type) {
  const int index = ompi_op_ddt_map[((const ompi_datatype_t*)type)->id];
  return index >= 0 && ((const ompi_op_t*)op)->o_func.intrinsic.fns[index] != NULL;
}

static void* type_of(enum gpucoll_element element) {
  static void* const types[GPUCOLL_NO_ELEMENT + 1] = {
      [GPUCOLL_I8] = MPI_INT8_T,    [GPUCOLL_I16] = MPI_INT16_T,  [GPUCOLL_I32] = MPI_INT32_T,
      [GPUCOLL_I64] = MPI_INT64_T,  [GPUCOLL_U8] = MPI_UINT8_T,   [GPUCOLL_U16] = MPI_UINT16_T,
      [GPUCOLL_U32] = MPI_UINT32_T, [GPUCOLL_U64] = MPI_UINT64_T, [GPUCOLL_F32] = MPI_FLOAT,
      [GPUCOLL_F64] = MPI_DOUBLE};
  return types[element];
}

static void* make_bytes(uint64_t bytes, int64_t offset) {
  ompi_datatype_t* type = ompi_datatype_create(1);
  ompi_datatype_add(type, MPI_BYTE, bytes, offset, 1);
  ompi_datatype_commit(&type);
  return type;
}

static void compare(enum gpucoll_operator operation, void* in, void* in_out, int count,
                    void* type) {
  struct gpucoll_layout one;
  layout(type, &one);
  /* The padding after the last pair may lie outside the buffer. */
  if (count > 0)
    gpucoll_reduce_on_host(element_of(type), operation, in, in_out,
                           (count - 1) * one.extent + one.true_extent);
}

#define COMPARISONS(X) X(MIN) X(MAX) X(MINLOC) X(MAXLOC)
#define DEFINE_COMPARISON(NAME)                                                        \
  static void compare_##NAME(void* in, void* in_out, int* count, MPI_Datatype* type) { \
    compare(GPUCOLL_##NAME, in, in_out, *count, *type);                                \
  }
COMPARISONS(DEFINE_COMPARISON) /* NOLINT(readability-non-const-parameter): the signature is MPI's */

static void* host_op(enum gpucoll_operator operation) {
#define FUNCTION(NAME) [GPUCOLL_##NAME] = compare_##NAME,
  static MPI_User_function* const functions[GPUCOLL_NO_OPERATOR] = {COMPARISONS(FUNCTION)};
  if (functions[operation] != NULL && host_ops[operation] == NULL)
    PMPI(Op_create)(functions[operation], true, &host_ops[operation]);
  return host_ops[operation];
}

const struct gpucoll_type_services mca_coll_gpucoll_type_services = {
    layout, walk,    find_note, attach_note, element_of, operator_of, user_function,
    admits, type_of, op_of,     make_bytes,  host_op,    description};
