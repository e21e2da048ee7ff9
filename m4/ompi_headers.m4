# GPUCOLL_TRY_OMPI_HEADERS: sets gpucoll_headers to yes if the component's check of Open MPI's structures
# compiles with COMPONENT_CPPFLAGS, and leaves that check in conftest.so.
AC_DEFUN([GPUCOLL_TRY_OMPI_HEADERS], [
  AC_MSG_CHECKING([for Open MPI's internal headers])
  gpucoll_component=$srcdir/ompi/mca/coll/gpucoll
  AS_IF([$CC -shared -fPIC -o conftest.so $CPPFLAGS -I"$srcdir" $COMPONENT_CPPFLAGS $MPI_CPPFLAGS \
           -idirafter "$gpucoll_component/fallback" $COMPONENT_CFLAGS "$gpucoll_component/coll_gpucoll_abi.c" \
           $LDFLAGS $MPI_LIBS >&AS_MESSAGE_LOG_FD 2>&1],
        [gpucoll_headers=yes], [gpucoll_headers=no])
  AC_MSG_RESULT([$gpucoll_headers])
])

# GPUCOLL_OMPI_HEADERS: takes Open MPI's internal headers from the installation or else from its source,
# and checks that they describe the installed library. Sets COMPONENT_CPPFLAGS.
AC_DEFUN([GPUCOLL_OMPI_HEADERS], [
  gpucoll_source_advice="Give --with-ompi-source= the source of Open MPI $gpucoll_ompi_version."
  gpucoll_source=
  AS_CASE([$with_ompi_source], [""|yes|no], [
    COMPONENT_CPPFLAGS="$COMPONENT_CPPFLAGS $(pkg-config --cflags pmix 2>/dev/null | sed 's|-I/usr/include ||; s/-I/-isystem /g')"
    GPUCOLL_TRY_OMPI_HEADERS
    AS_IF([test $gpucoll_headers = no], [
      test "x$with_ompi_source" != xno &&
        gpucoll_source=$("$srcdir/scripts/ompi-source" "$gpucoll_ompi_version" "$gpucoll_ompi_home") ||
        AC_MSG_ERROR([this Open MPI lacks its internal headers. $gpucoll_source_advice])])
  ], [gpucoll_source=$with_ompi_source])

  AS_IF([test -n "$gpucoll_source"], [
    AC_MSG_NOTICE([making Open MPI's internal headers from $gpucoll_source])
    COMPONENT_CPPFLAGS=$("$srcdir/scripts/ompi-headers" "$gpucoll_source" "$gpucoll_ompi_info" ompi-headers) ||
      AC_MSG_ERROR([could not make Open MPI's internal headers.])
    GPUCOLL_TRY_OMPI_HEADERS
    AS_IF([test $gpucoll_headers = no], [AC_MSG_FAILURE([the headers of $gpucoll_source do not compile.])])
  ])
  AC_SUBST([COMPONENT_CPPFLAGS], ["$COMPONENT_CPPFLAGS $MPI_CPPFLAGS"])

  # The component repeats this check in every job, so a host that cannot load Open MPI may still build.
  AC_MSG_CHECKING([whether those headers fit the installed Open MPI])
  AS_IF([$PYTHON -c 'import ctypes; ctypes.CDLL("./conftest.so").mca_coll_gpucoll_fits_library()' 2>conftest.err],
        [gpucoll_fits=yes], [gpucoll_fits=unknown])
  gpucoll_difference=$(sed -n 's/.* differs in \(@<:@^.@:>@*\)\..*/\1/p' conftest.err)
  rm -f conftest.so conftest.err
  AS_IF([test -z "$gpucoll_difference"], [AC_MSG_RESULT([$gpucoll_fits])], [
    AC_MSG_RESULT([no])
    AC_MSG_ERROR([the installed Open MPI differs from its headers in $gpucoll_difference. $gpucoll_source_advice
If it was configured with unusual options, give the folder in which it was built.])])
])
