"""Parts and details -> bytes, a callable or a module. Each kind's module has `load(contents)`."""
