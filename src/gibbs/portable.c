/* The sampler for any CPU, in the vector instructions that the compiler may assume. */
#include "gibbs.h"

#define KERNEL gibbs_portable
#define WIDTH 4
#include "body.h"
