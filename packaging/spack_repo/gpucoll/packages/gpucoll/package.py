# Spack's directives come into a recipe by `import *`.
# ruff: noqa: F403, F405
from pathlib import Path

from spack.package import *
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage
from spack_repo.builtin.build_systems.cuda import CudaPackage


class Gpucoll(AutotoolsPackage, CudaPackage):
    """An Open MPI coll component that runs MPI collectives on GPU buffers with its own kernels."""

    # The repository that holds this recipe.
    git = Path(__file__).resolve().parents[5].as_uri()

    license("BSD-3-Clause")

    version("main", branch="main")

    variant("cuda", default=True, description="Build the kernels, and not only the CPU backend")
    variant("ucx", default=True, description="Use UCX between nodes")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    for tool in ("autoconf", "automake", "libtool", "m4", "pkgconfig"):
        depends_on(tool, type="build")
    depends_on("cli11@2.1:", type="build")
    depends_on("fmt@9:")
    depends_on("nlohmann-json", type="build")
    depends_on("googletest", type="test")
    depends_on("python@3.10:", type=("build", "run"))
    depends_on("openmpi@4.1:6.0", type=("build", "link", "run"))
    depends_on("libevent")  # for Open MPI's internal headers
    depends_on("hwloc@2.1:")
    depends_on("cuda@12:", when="+cuda")
    depends_on("ucx@1.13:", when="+ucx")

    conflicts("%gcc@:11", msg="gpucoll needs C++20")

    @property
    def ompi_tarball(self) -> Path:
        return Path(self.stage.path, "openmpi.tar")

    @run_before("configure")
    def fetch_internal_headers(self) -> None:
        """Fetches Open MPI's source, unless the installation has its internal headers."""
        mpi = self.spec["openmpi"]
        folders = Executable(mpi.mpicc)("--showme:incdirs", output=str).split()
        if not any(Path(folder, "openmpi", "ompi_config.h").exists() for folder in folders):
            with mpi.package.stage[0] as release:
                release.fetch()
                release.check()
                copy(release.archive_file, str(self.ompi_tarball))

    def configure_args(self) -> list[str]:
        args = [f"--with-mpi={self.spec['openmpi'].prefix}"]
        args += [f"PYTHON={self.spec['python'].command.path}"]
        args += ["--enable-tests" if self.run_tests else "--disable-tests"]
        args += self.with_or_without("cuda", activation_value="prefix")
        args += self.with_or_without("ucx", activation_value="prefix")
        if self.spec.satisfies("+cuda") and not self.spec.satisfies("cuda_arch=none"):
            args.append(f"--with-cuda-arch={','.join(self.spec.variants['cuda_arch'].value)}")
        if self.ompi_tarball.exists():
            args.append(f"--with-ompi-source={self.ompi_tarball}")
        else:
            args.append("--without-ompi-source")
        return args

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        script = self.prefix.share.gpucoll.join("env.sh")
        env.extend(EnvironmentModifications.from_sourcing_file(script))
