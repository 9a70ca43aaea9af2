"""The sizes past which labels are refused at once."""

MAX_OBJECTS = 20_000  # of an image
MAX_VERTICES = 100_000  # of an object
MAX_KEYPOINTS = 1000  # of all classes together
MAX_COORDINATE = 1e6
MAX_JSON_BYTES = 4 * 2**30
MAX_TEXT_BYTES = 2**30  # XML and plain text
MAX_YAML_BYTES = 2**22
MAX_RECORD_BYTES = 2**29
