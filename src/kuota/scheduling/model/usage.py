"""Amounts of quota."""

FlavorResource = tuple[str, str]  # flavor, resource
Usage = dict[FlavorResource, int]  # milli-units of CPU, whole units of the rest
