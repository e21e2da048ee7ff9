# A recipe for rattler-build. docs/install.md shows how to use it.
context:
  version: 1.0.0

recipe:
  name: gpucoll
  version: ${{ version }}

source:
  path: ../..

outputs:
  - package:
      name: gpucoll
    build:
      skip: not linux
      script:
        env:
          GPUCOLL_CONFIGURE: ${{ env.get("GPUCOLL_CONFIGURE", default="") }}
        content:
          # rattler-build points this variable at the host environment, which has no Python.
          - unset PYTHON
          - ./autogen.sh
          # The component goes into lib/openmpi, where this environment's mpirun looks by itself.
          - ./configure --prefix="$PREFIX" --with-mpi="$PREFIX" --disable-tests $GPUCOLL_CONFIGURE
          - make -j "$CPU_COUNT" install
    requirements:
      build:
        - ${{ compiler("c") }}
        - ${{ compiler("cxx") }}
        - ${{ compiler("cuda") }}
        - ${{ stdlib("c") }}
        - autoconf
        - automake
        - libtool
        - make
        - pkg-config
        - python
      host:
        - cli11
        - cuda-cudart-static
        - cuda-nvml-dev
        - cuda-nvtx-dev
        - cuda-version ${{ cuda_compiler_version }}.*
        - fmt
        - libevent
        - libhwloc
        - nlohmann_json
        - openmpi
        - ucx
      run:
        # Open MPI's internal structures change even within a series.
        - ${{ pin_compatible("openmpi", lower_bound="x.x.x", upper_bound="x.x.x") }}
        - python >=3.10
      ignore_run_exports:
        # The tools link the CUDA runtime statically, and the libraries use only the driver.
        from_package: [cuda-cudart-static, cuda-nvml-dev, cuda-nvtx-dev, libevent]
    tests:
      - script:
          - gpucoll-compare --version
          - >-
            mpirun --allow-run-as-root --map-by :oversubscribe -n 2 --mca coll_gpucoll_backend cpu --mca coll_gpucoll_stats 1
            gpucoll-perf --host -e 1K 2>&1 | grep '^gpucoll: allreduce direct/'

  - package:
      name: gpucoll-python
    build:
      noarch: python
      script: python -m pip install --no-deps --no-build-isolation ./python
    requirements:
      host:
        - pip
        - python >=3.10
        - setuptools >=61
      run:
        - gpucoll ==${{ version }}
        - mpi4py >=4
        - python >=3.10
    tests:
      - python:
          imports: [gpucoll]

about:
  summary: An Open MPI coll component that runs MPI collectives on GPU buffers with its own kernels
  license: BSD-3-Clause
  license_file: LICENSE
