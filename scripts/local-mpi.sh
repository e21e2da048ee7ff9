# shellcheck shell=bash
# Lets mpirun start any number of ranks on this machine, for any user, and keeps them off the network.
# Source it after env.sh, which chooses the Open MPI.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
case $(ompi_info --version) in
  *v4.*) export OMPI_MCA_rmaps_base_oversubscribe=1 ;;
  *v5.*) export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe ;;
  *) export PRTE_MCA_mapby=:oversubscribe ;;
esac
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader

# Succeeds if there is a GPU that this build can use. Call it from the build folder.
has_gpu() {
  [[ -f kernels/cuda/kernels.fatbin ]] && grep -q '^GPU' <(nvidia-smi -L 2>/dev/null)
}
