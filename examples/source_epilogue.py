"""Generate a GEMM epilogue as Python source, and keep it. The second run generates nothing."""

import inspect

import artifactdb

STEPS = {"bias": "x + bias", "relu": "max(x, 0.0)", "double": "2.0 * x"}


@artifactdb.cached
def epilogue_module(*steps):
    print("generating", *steps)
    lines = ["def epilogue(x, bias):", *(f"    x = {STEPS[step]}" for step in steps), "    return x"]
    return artifactdb.SourceModule("\n".join(lines))


if __name__ == "__main__":
    epilogue = epilogue_module("bias", "relu", "double").epilogue
    print(inspect.getsource(epilogue))
    print([epilogue(x, bias=1.0) for x in (-3.0, 0.5)])
