// A libcuda.so.1 for hosts with no GPU: two Hopper devices, which record what they are asked to do.
// It is compiled against the real cuda.h, so it also checks the launcher's numbers and layouts.
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SHARED (227 * 1024)

typedef struct {
  const void* cubin;
  char name[64];
  int shared_limit[2];
} Kernel;

// The tests set these. `sizes` has a digit for each parameter of the next launch: its size in bytes.
char sizes[64];
int refuse_host_memory;
// The latest launch, as JSON.
char launch[4096];
int launches, allocated, freed, context = -1;

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult error, const char** text) { return *text = "invalid argument", CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { return (*device = context) < 0 ? CUDA_ERROR_INVALID_CONTEXT : CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice device) { return *out = (CUcontext)(device + 1L), CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext pushed) { return context = (long)pushed - 1, CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext* popped) { return context = -1, CUDA_SUCCESS; }
CUresult cuMemAllocAsync(CUdeviceptr* out, size_t bytes, CUstream stream) { return allocated = bytes, *out = 4096, CUDA_SUCCESS; }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { return freed = address, CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 : 0;
  return *value || attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuPointerGetAttribute(void* out, CUpointer_attribute attribute, CUdeviceptr address) {
  if (refuse_host_memory || attribute != CU_POINTER_ATTRIBUTE_DEVICE_POINTER) return CUDA_ERROR_INVALID_VALUE;
  return *(CUdeviceptr*)out = address, CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary* library, const void* code, CUjit_option* options, void** values, unsigned count,
                           CUlibraryOption* more_options, void** more_values, unsigned more_count) {
  return *library = (CUlibrary)code, memcmp(code, "\177ELF", 4) ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel* out, CUlibrary library, const char* name) {
  Kernel* kernel = malloc(sizeof *kernel);
  *kernel = (Kernel){library, "", {48 * 1024, 48 * 1024}};
  snprintf(kernel->name, sizeof kernel->name, "%s", name);
  return *out = (CUkernel)kernel, CUDA_SUCCESS;
}

CUresult cuKernelSetAttribute(CUfunction_attribute attribute, int value, CUkernel kernel, CUdevice device) {
  if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > MAX_SHARED) return CUDA_ERROR_INVALID_VALUE;
  return ((Kernel*)kernel)->shared_limit[device] = value, CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
  const Kernel* kernel = (const Kernel*)function;
  if (context < 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (config->sharedMemBytes > kernel->shared_limit[context]) return CUDA_ERROR_INVALID_VALUE;
  int cluster = 1, cooperative = 0, dependent = 0;
  for (const CUlaunchAttribute* each = config->attrs; each < config->attrs + config->numAttrs; ++each) {
    if (each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) cluster = each->value.clusterDim.x;
    if (each->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE) cooperative = each->value.cooperative;
    if (each->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) dependent = each->value.programmaticStreamSerializationAllowed;
  }
  char* end = launch;
  end += sprintf(end,
                 "{\"name\": \"%s\", \"cubin\": %lu, \"device\": %d, \"grid\": [%u, %u, %u], \"threads\": %u, \"shared\": %u, "
                 "\"stream\": %lu, \"cluster\": %d, \"cooperative\": %d, \"dependent\": %d, \"parameters\": \"",
                 kernel->name, (unsigned long)kernel->cubin, context, config->gridDimX, config->gridDimY, config->gridDimZ,
                 config->blockDimX, config->sharedMemBytes, (unsigned long)config->hStream, cluster, cooperative, dependent);
  for (int index = 0; sizes[index]; ++index) {
    for (int byte = 0; byte < sizes[index] - '0'; ++byte) end += sprintf(end, "%02x", ((unsigned char*)parameters[index])[byte]);
  }
  strcpy(end, "\"}");
  return ++launches, CUDA_SUCCESS;
}
