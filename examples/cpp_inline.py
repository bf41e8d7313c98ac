"""A C++ module from source text. Run it twice: the second run needs no compiler."""

import time

import numpy as np
import tvm_ffi  # noqa: F401 (imported here, so that it is not timed)

import artifactdb.cpp

SOURCE = """
double total(tvm::ffi::TensorView x) {
  TVM_FFI_CHECK(x.IsContiguous() && x.dtype() == (DLDataType{kDLFloat, 32, 1}), TypeError) << "expected float32";
  double sum = 0;
  for (int64_t i = 0; i < x.numel(); ++i) sum += static_cast<float*>(x.data_ptr())[i];
  return sum;
}
"""

started = time.perf_counter()
module = artifactdb.cpp.load_inline("sums", cpp_sources=SOURCE, functions=["total"])
print(f"loaded in {time.perf_counter() - started:.3f} s")
print(f"the sum is {module.total(np.arange(101, dtype=np.float32)):g}")
