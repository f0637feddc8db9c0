#include <stdlib.h>

void store_one(volatile int *where) { *where = 1; }

void give_up(void) { abort(); }
