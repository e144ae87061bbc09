"""What all readers of JSON, MessagePack and TOML have in common."""

import re

import msgspec

# Besides its own error, a parser may meet bad UTF-8, a number of thousands of digits, or deep nesting.
UNDECODABLE = (msgspec.DecodeError, ValueError, RecursionError)

_CONTROL = re.compile(r"[\x00-\x1f]")


def check_settings(value: object, name: str = "") -> None:
    """Refuses the values that TOML can hold but no setting can use, whatever its schema."""
    if isinstance(value, dict):
        for key, item in value.items():
            check_settings(item, f"{name}.{key}" if name else key)
    elif isinstance(value, list):
        for item in value:
            check_settings(item, name)
    elif isinstance(value, str) and _CONTROL.search(value):
        raise msgspec.ValidationError(f"`{name}` holds a control character (a Windows path needs 'single quotes')")
    elif isinstance(value, int | float) and not abs(value) < 2**63:
        raise msgspec.ValidationError(f"`{name}` is too large, or not a number")
