/* A stand-in for the CUDA runtime: the same symbols, and as slow as pinning a large block. */
#include <stdlib.h>
#include <unistd.h>

int cudaHostAlloc(void **block, size_t size, unsigned flags)
{
	usleep(4000);
	*block = malloc(size);
	return !*block;
}

int cudaHostRegister(void *block, size_t size, unsigned flags)
{
	return usleep(4000);
}
