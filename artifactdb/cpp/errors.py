from artifactdb.errors import ArtifactDBError


class BuildError(ArtifactDBError, RuntimeError):
    """A compiler is missing, or has rejected the code. Nothing has been stored."""
