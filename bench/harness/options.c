// The options that follow the workload on the command line.
#include "harness.h"

char **options;
int yielding;

// Returns the value of OPTION=VALUE, an empty string for a bare option, or NULL.
const char *get_option(const char *name) {
    size_t n = strlen(name);
    for (char **w = options; w && *w; w++)
        if (!strncmp(*w, name, n) && ((*w)[n] == 0 || (*w)[n] == '=')) return *w + n + ((*w)[n] == '=');
    return NULL;
}
