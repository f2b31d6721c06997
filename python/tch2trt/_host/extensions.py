def declare(schema, source):
    raise NotImplementedError


def retract(schema):
    raise NotImplementedError


def load_library(path):
    raise NotImplementedError
