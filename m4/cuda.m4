# GPUCOLL_CUDA: finds the toolkit and nvml.h. Sets WITH_CUDA, WITH_NVLS, WITH_CUBLAS, NVCC, BIN2C,
# NVCC_ARCH_FLAGS, CUDA_CPPFLAGS, CUDA_LIBDIR and CUDART_LIBS.
AC_DEFUN([GPUCOLL_CUDA], [
  AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@],
    [the CUDA toolkit, 12 or later; --without-cuda builds only the CPU backend])])
  AC_ARG_WITH([cuda-arch], [AS_HELP_STRING([--with-cuda-arch=LIST],
    [GPU architectures, such as 90 or sm_80,sm_90 (default: enough for all GPUs from sm_70 on that nvcc knows)])])
  AC_ARG_WITH([nvml], [AS_HELP_STRING([--with-nvml=DIR],
    [the prefix that has include/nvml.h, if the CUDA toolkit lacks that header])])

  gpucoll_cuda_summary="none; only the CPU backend is built"
  AS_IF([test "x$with_cuda" != xno], [
    AS_CASE([$with_cuda],
            [""|yes], [gpucoll_cuda_path="${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin"],
            [gpucoll_cuda_path="$with_cuda/bin"])
    AC_PATH_PROG([NVCC], [nvcc], [], [$gpucoll_cuda_path])
    AS_IF([test -z "$NVCC"], [AC_MSG_ERROR(
      [nvcc is missing. Install the package cuda-toolkit, or give --with-cuda=DIR or --without-cuda.])])

    gpucoll_cuda_version=$("$NVCC" --version | sed -n 's/.*release \(@<:@0-9.@:>@*\),.*/\1/p')
    AS_VERSION_COMPARE([$gpucoll_cuda_version], [12.0],
      [AC_MSG_ERROR([$NVCC is CUDA $gpucoll_cuda_version. Install the package cuda-toolkit, 12 or later.])])

    gpucoll_cuda_home=$(dirname "$(dirname "$(realpath "$NVCC")")")
    AC_PATH_PROG([BIN2C], [bin2c], [bin2c], [$gpucoll_cuda_home/bin:$PATH])
    # conda's toolkit has its headers and libraries only in a folder for the target.
    for gpucoll_dir in "$gpucoll_cuda_home"/targets/*-linux; do
      test -f "$gpucoll_cuda_home/include/cuda.h" || test ! -d "$gpucoll_dir" || gpucoll_cuda_home=$gpucoll_dir
    done
    AS_IF([test "$gpucoll_cuda_home" != /usr], [CUDA_CPPFLAGS="-isystem $gpucoll_cuda_home/include"])
    AS_IF([echo '@%:@include <nvtx3/nvToolsExt.h>' | $CC $CPPFLAGS $CUDA_CPPFLAGS -E - >/dev/null 2>&1],
          [CUDA_CPPFLAGS="$CUDA_CPPFLAGS -DGPUCOLL_WITH_NVTX"])

    # NVML's library is loaded at run time, so the build needs only the header.
    AS_CASE([$with_nvml], [""|yes], [],
            [no], [AC_MSG_ERROR([a build with CUDA needs nvml.h. Only --without-cuda does without it.])],
            [AS_IF([test -f "$with_nvml/include/nvml.h"],
                   [CUDA_CPPFLAGS="$CUDA_CPPFLAGS -idirafter $(realpath "$with_nvml/include")"],
                   [AC_MSG_ERROR([$with_nvml has no include/nvml.h.])])])
    gpucoll_given_cppflags=$CPPFLAGS
    CPPFLAGS="$CPPFLAGS $CUDA_CPPFLAGS"
    GPUCOLL_NEED_HEADER([nvml.h], [cuda-nvml-dev-$(echo $gpucoll_cuda_version | tr . -) or the full CUDA toolkit.
Or run "pip install --target DIR nvidia-nvml-dev" and give --with-nvml=DIR/nvidia/cu13])
    CPPFLAGS=$gpucoll_given_cppflags
    CUDA_CPPFLAGS="$CUDA_CPPFLAGS -DGPUCOLL_WITH_NVML"

    AS_VERSION_COMPARE([$gpucoll_cuda_version], [12.2], [], [gpucoll_nvls=yes], [gpucoll_nvls=yes])
    CUDART_LIBS="-L$gpucoll_cuda_home/lib64 -L$gpucoll_cuda_home/lib -lcudart_static -ldl -lrt"

    gpucoll_known=$("$NVCC" --list-gpu-code | sed 's/sm_//' | sort -n)
    # Machine code also runs on the later GPUs of its major version, so the first of each is enough.
    # Tegra is the exception, and compiles the oldest architecture's PTX.
    AS_CASE([$with_cuda_arch],
            [""|yes], [gpucoll_archs=$(echo "$gpucoll_known" | awk '$[]1 >= 70 && !seen@<:@int($[]1 / 10)@:>@++')
                       gpucoll_arch=$(echo "$gpucoll_archs" | head -n 1)
                       NVCC_ARCH_FLAGS="-gencode=arch=compute_$gpucoll_arch,code=compute_$gpucoll_arch"],
            [gpucoll_archs=$(echo "$with_cuda_arch" | tr 'A-Z,; ' 'a-z\n\n\n' | sed 's/sm_//; s/\.//' | sort -nu)])
    for gpucoll_arch in $gpucoll_archs; do
      AS_IF([echo "$gpucoll_known" | grep -qxF -e "$gpucoll_arch"], [],
        [AC_MSG_ERROR([nvcc has no architecture $gpucoll_arch. It knows $(echo $gpucoll_known).])])
      NVCC_ARCH_FLAGS="$NVCC_ARCH_FLAGS -gencode=arch=compute_$gpucoll_arch,code=sm_$gpucoll_arch"
    done
    # The newest architecture also gets PTX, which the driver compiles for later GPUs.
    NVCC_ARCH_FLAGS="$NVCC_ARCH_FLAGS -gencode=arch=compute_$gpucoll_arch,code=compute_$gpucoll_arch"
    NVCC_ARCH_FLAGS="$NVCC_ARCH_FLAGS --threads=0 -Xfatbin=-compress-all"
    gpucoll_cuda_summary="$gpucoll_cuda_version, for $(echo $gpucoll_archs)"
  ])
  AM_CONDITIONAL([WITH_CUDA], [test "x$with_cuda" != xno])
  AM_CONDITIONAL([WITH_NVLS], [test "x$gpucoll_nvls" = xyes])
  AM_CONDITIONAL([WITH_CUBLAS], [test -n "$gpucoll_cuda_home" && test -f "$gpucoll_cuda_home/include/cublas_v2.h"])
  AC_SUBST([CUDA_LIBDIR], [$gpucoll_cuda_home/lib64])
  AC_SUBST([NVCC_ARCH_FLAGS])
  AC_SUBST([CUDA_CPPFLAGS])
  AC_SUBST([CUDART_LIBS])
])
