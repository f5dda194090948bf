/* Least squares for any CPU, in the vector instructions that the compiler may assume. */
#include "als.h"

#define KERNEL als_portable
#define WIDTH 4
#include "body.h"
