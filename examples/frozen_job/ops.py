"""The operator that the job calls."""

import torch

import artifactdb


@artifactdb.cached
def compile_rms_norm(dtype, width):
    # Imported here, so that a host where every call hits needs no compiler. It still counts as source.
    import kernel

    return kernel.build(dtype, width)


def rms_norm(x, weight, epsilon=1e-6):
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    out = torch.empty_like(rows)
    compile_rms_norm(x.dtype, x.shape[-1])(rows, weight, out, epsilon)
    return out.view(x.shape)
