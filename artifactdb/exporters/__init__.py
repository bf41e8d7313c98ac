"""Live object -> named byte parts and JSON details. Each kind's module has `export(value, arch) -> Export`."""
