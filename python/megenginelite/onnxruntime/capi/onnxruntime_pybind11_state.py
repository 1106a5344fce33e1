"""ONNX Runtime's exceptions, under the name of the module that it defines them in."""


class Fail(Exception):
    """A failure of no other kind."""


class InvalidArgument(Exception):
    """A wrong name, shape, type or option."""


class NoSuchFile(Exception):
    """The model cannot be read."""


class InvalidProtobuf(Exception):
    """The file is damaged, or is not a model."""


class InvalidGraph(Exception):
    """Never raised: `InvalidProtobuf` covers it."""


class NotImplemented(Exception):
    """The model or an option needs something that the runtime lacks."""


class EPFail(Exception):
    """The device is absent, or its driver failed."""


class RuntimeException(Exception):
    """Memory ran out, or a limit was reached."""
