# GPUCOLL_UCX: finds UCX. Sets WITH_UCX, UCX_CPPFLAGS and UCX_LIBS. The library is loaded at run time,
# so UCX_LIBS only sets the run path.
AC_DEFUN([GPUCOLL_UCX], [
  AC_ARG_WITH([ucx], [AS_HELP_STRING([--with-ucx@<:@=DIR@:>@],
    [UCX 1.13 or later, the same as Open MPI's if that has one; --without-ucx stages collectives across nodes])])

  AC_ARG_VAR([HPCX_UCX_DIR], [UCX's prefix in HPC-X, for an Open MPI that has no UCX in its own prefix])

  gpucoll_ucx_summary="none; collectives across nodes are staged"
  AS_IF([test "x$with_ucx" != xno], [
    # A process cannot load two copies of UCX, so the copy in Open MPI's prefix is preferred. HPC-X
    # keeps its copy beside that prefix, and names the one in use in HPCX_UCX_DIR.
    AS_CASE([$with_ucx],
            [""|yes], [gpucoll_ucx_home=$(dirname "$MPI_BINDIR")
                       AS_IF([test "$gpucoll_ucx_home" != /usr && test ! -f "$gpucoll_ucx_home/include/ucp/api/ucp.h"],
                             [AS_CASE([$gpucoll_ompi_home], [*hpcx*/ompi*], [gpucoll_ucx_home=${gpucoll_ompi_home%/*}/ucx])
                              gpucoll_ucx_home=${HPCX_UCX_DIR:-$gpucoll_ucx_home}])],
            [gpucoll_ucx_home=$with_ucx])
    AS_IF([test "$gpucoll_ucx_home" != /usr && test -f "$gpucoll_ucx_home/include/ucp/api/ucp.h"],
          [UCX_CPPFLAGS="-isystem $gpucoll_ucx_home/include"
           UCX_LIBS="-R$gpucoll_ucx_home/lib"],
          [AS_CASE([$with_ucx], [""|yes|/usr|/usr/], [],
                   [AC_MSG_ERROR([$with_ucx has no include/ucp/api/ucp.h.])])])

    gpucoll_given_cppflags=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $UCX_CPPFLAGS"
    GPUCOLL_NEED_HEADER([ucp/api/ucp.h], [libucx-dev, or give --with-ucx=DIR or --without-ucx])
    AC_COMPUTE_INT([gpucoll_ucx_version], [UCP_API_MAJOR * 100 + UCP_API_MINOR], [#include <ucp/api/ucp_version.h>])
    CPPFLAGS=$gpucoll_given_cppflags
    gpucoll_ucx_summary=$((gpucoll_ucx_version / 100)).$((gpucoll_ucx_version % 100))
    AS_IF([test "$gpucoll_ucx_version" -lt 113],
          [AC_MSG_ERROR([UCX is $gpucoll_ucx_summary. Install the package libucx-dev, 1.13 or later.])])
  ])
  AM_CONDITIONAL([WITH_UCX], [test "x$with_ucx" != xno])
  AC_SUBST([UCX_CPPFLAGS])
  AC_SUBST([UCX_LIBS])
])
