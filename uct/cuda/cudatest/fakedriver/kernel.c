// Modules and launches. The fake driver runs no PTX: it knows each kernel by its name.
#include "fake.h"

#define MAX_MODULES 64

struct CUmod_st {
	CUcontext context; // NULL when free
	const struct kernel *kernel;
};

struct kernel {
	const char *name;
	CUresult (*launch)(CUstream stream, unsigned block_count, void **parameters);
};

static CUresult launch_spin(CUstream stream, unsigned block_count, void **parameters)
{
	enqueue(stream, (struct work){
		.type = SPIN, .src = *(CUdeviceptr *)parameters[0], .size = sizeof(uint32_t), .value = *(uint64_t *)parameters[1],
	});
	return CUDA_SUCCESS;
}

static const struct kernel kernels[] = {{"gocx_spin", launch_spin}};
static struct CUmod_st modules[MAX_MODULES];

static void free_module(CUmodule module)
{
	module->context = NULL;
	live[LIVE_MODULES]--;
}

void free_context_modules(CUcontext context)
{
	for (CUmodule module = modules; module < modules + MAX_MODULES; module++)
		if (module->context == context)
			free_module(module);
}

static CUresult check_module(CUmodule module, CUcontext context)
{
	if (module >= modules && module < modules + MAX_MODULES && module->context == context)
		return CUDA_SUCCESS;
	report_misuse("the module %p is not loaded in the current context", (void *)module);
	return CUDA_ERROR_INVALID_HANDLE;
}

static const struct kernel *find_kernel(const char *text)
{
	for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
		if (strstr(text, kernels[i].name))
			return &kernels[i];
	return NULL;
}

CUresult cuModuleLoadData(CUmodule *loaded, const void *text)
{
	CONTEXT_CALL();
	TRY(check_capture());
	TRY(await_kernels(context));
	REQUIRE(find_kernel(text), CUDA_ERROR_INVALID_PTX);
	for (CUmodule module = modules; module < modules + MAX_MODULES; module++) {
		if (!module->context) {
			*module = (struct CUmod_st){context, find_kernel(text)};
			*loaded = module;
			live[LIVE_MODULES]++;
			return CUDA_SUCCESS;
		}
	}
	return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuModuleUnload(CUmodule module)
{
	CONTEXT_CALL();
	TRY(check_capture());
	TRY(await_kernels(context));
	TRY(check_module(module, context));
	free_module(module);
	return CUDA_SUCCESS;
}

// A module has one kernel, so its handle serves for the function too.
CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
	CONTEXT_CALL();
	TRY(check_module(module, context));
	REQUIRE(strcmp(name, module->kernel->name) == 0, CUDA_ERROR_NOT_FOUND);
	*function = (CUfunction)module;
	return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
	unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **parameters, void **extra)
{
	CONTEXT_CALL();
	CUmodule module = (CUmodule)function;
	TRY(check_module(module, context));
	TRY(find_own_stream(&stream, context));
	REQUIRE(grid_x > 0 && grid_y == 1 && grid_z == 1 && block_x > 0 && block_x <= 1024 && block_y == 1 && block_z == 1 &&
		shared_bytes == 0 && parameters && !extra, CUDA_ERROR_INVALID_VALUE);
	return module->kernel->launch(stream, grid_x, parameters);
}
