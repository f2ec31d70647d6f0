"""The audit of finished wheels. It fails what cannot be right, and warns of what is probably wrong."""

AUDIT_CHECKS = (
    "abi3",
    "does-not-load",
    "executable-stack",
    "image-path",
    "lost-extension",
    "march-native",
    "metadata",
    "name",
    "other-python",
    "private-cxx-runtime",
    "run-path",
    "same-name",
    "same-place",
    "version",
)
