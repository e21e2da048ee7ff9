# GPUCOLL_NEED_HEADER(header, package): stops, naming the package, if the header is missing.
AC_DEFUN([GPUCOLL_NEED_HEADER], [
  AC_MSG_CHECKING([for $1])
  AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <$1>]])],
                    [AC_MSG_RESULT([yes])],
                    [AC_MSG_RESULT([no])
                     AC_MSG_ERROR([$1 is missing. Install the package $2.])])
])
