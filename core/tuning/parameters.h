/* The parameters, and the parser of their values. MCA parameters, info keys, tuning files and
 * the tools' options share the parser, so that a value means the same wherever it is typed. */
#ifndef GPUCOLL_TUNING_PARAMETERS_H
#define GPUCOLL_TUNING_PARAMETERS_H

#include <stdbool.h>

#include "util/settings.h"

#ifdef __cplusplus
extern "C" {
#endif

struct gpucoll_parameter {
  const char* name;   /* without "coll_gpucoll_" */
  int level;          /* from 1 to 9, as ompi_info counts */
  const char* preset; /* the default, as a user would type it */
  const char* valid;  /* the values, in words */
  const char* help;
};

enum { GPUCOLL_MAX_PARAMETERS = 128 };

/* Returns null past the last parameter. */
const struct gpucoll_parameter* gpucoll_parameter_at(int index);

/* Returns null if there is no parameter of exactly that name. */
const struct gpucoll_parameter* gpucoll_parameter_named(const char* name);

/* The parameter that a misspelt name probably stands for, or null. */
const struct gpucoll_parameter* gpucoll_parameter_like(const char* name);

/* Gives a parameter's setting the value that `text` spells, or its default if `text` is null or
 * blank. Returns false, and leaves the setting alone, if the value is invalid.
 * Strips `text` in place. A setting that is a string then points to `text`. */
bool gpucoll_parameter_read(const struct gpucoll_parameter* parameter, char* text,
                            struct gpucoll_settings* settings);

/* Drops a list's comment, quotes and blanks, in place. */
void gpucoll_tidy_list(char* text);

#ifdef __cplusplus
}
#endif

#endif
