# One package is built for each version of Open MPI in this list.
openmpi: [5.0.11]

# These match conda-forge's build of that Open MPI.
c_compiler_version: ["14"]
cxx_compiler_version: ["14"]
cuda_compiler: [cuda-nvcc]
cuda_compiler_version: ["12.9"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
