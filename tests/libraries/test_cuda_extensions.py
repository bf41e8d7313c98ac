"""Extensions with CUDA sources. Those in C++ are in tests/integrations/test_extensions.py."""

import pytest

from artifactdb.toolchains import cpp

TVM_FFI = """
    import tvm_ffi.cpp
    source = "__global__ void fill(int* out) { *out = 1; }  int answer() { return 42; }"
    print(tvm_ffi.cpp.load_inline("filler", cuda_sources=source, functions=["answer"]).answer())
"""
TVM_FFI_LAUNCH = """
    import torch, tvm_ffi.cpp
    source = '''
        __global__ void kernel(int* out) { *out = 42; }
        void fill(tvm::ffi::TensorView out) { kernel<<<1, 1>>>(static_cast<int*>(out.data_ptr())); }
    '''
    module = tvm_ffi.cpp.load_inline("filler", cuda_sources=source, functions=["fill"])
    module.fill(out := torch.zeros(1, dtype=torch.int32, device="cuda"))
    print(int(out))
"""
TORCH = """
    import torch, torch.utils.cpp_extension
    source = '''
        __global__ void kernel(int* out) { *out = 42; }
        void fill(torch::Tensor out) { kernel<<<1, 1>>>(out.data_ptr<int>()); }
    '''
    module = torch.utils.cpp_extension.load_inline("filler", "void fill(torch::Tensor);", source, functions=["fill"])
    module.fill(out := torch.zeros(1, dtype=torch.int32, device="cuda"))
    print(int(out))
"""


def test_tvm_ffi_is_served_for_the_same_gpus_alone(containers):
    containers.variables |= {"CUDA_HOME": cpp.cuda_home(), "TVM_FFI_CUDA_ARCH_LIST": "9.0"}
    assert containers.run(TVM_FFI) == containers.frozen(TVM_FFI) == "42"
    with pytest.raises(AssertionError, match="FrozenMissError: filler"):
        containers.frozen(TVM_FFI, TVM_FFI_CUDA_ARCH_LIST="8.0")


@pytest.mark.gpu
@pytest.mark.parametrize("job", [TORCH, TVM_FFI_LAUNCH], ids=["torch", "tvm-ffi"])
def test_a_served_extension_gives_the_right_number(containers, job):
    assert containers.run(job) == containers.frozen(job) == "42"
    assert list(containers.home.rglob("*.o")) == []
    assert containers.run(job, ARTIFACTDB_MODE="check") == "42"
