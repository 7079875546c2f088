TARGETS = (
    "rules",
    "patterns",
    "interpolation",
    "dotenv",
    "amounts",
    "types_file",
    "yaml_builder",
    "gateway",
)


def text_of(data):
    """As Python reads an environment variable, which may hold any bytes."""
    return data.decode(errors="surrogateescape")
