/* ompi/op/op.h includes this header, which Open MPI does not install. Only inline functions that
 * gpucoll never calls use it. */
#ifndef GPUCOLL_FALLBACK_FINT_2_INT_H
#define GPUCOLL_FALLBACK_FINT_2_INT_H

#define OMPI_INT_2_FINT(value) ((MPI_Fint)(value))
#define OMPI_FINT_2_INT(value) ((int)(value))

#endif
