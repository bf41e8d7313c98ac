// The host side of cpp_scale.py. SCALE_NAME and SCALE_KERNEL_STUB are defined for it.

void Scale(tvm::ffi::Tensor x, tvm::ffi::Tensor out, float factor) {
  TVM_FFI_CHECK(x.IsContiguous() && out.IsContiguous() && x.numel() == out.numel(), ValueError)
      << "x and out must be contiguous, and of one size";
  int64_t n = x.numel();
  void* stream = TVMFFIEnvGetStream(x.device().device_type, x.device().device_id);
  SCALE_KERNEL_STUB((n + 1023) / 1024, stream, 4, 3, x, out, factor, n, 1024);
}

TVM_FFI_STATIC_INIT_BLOCK() { tvm::ffi::reflection::GlobalDef().def(SCALE_NAME, Scale); }
