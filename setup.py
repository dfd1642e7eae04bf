"""Find the packages, which the declarative configuration cannot do under a prefix."""

from setuptools import find_packages, setup

SOURCE_DIRECTORIES = ("backends", "conformance", "oracle", "reports", "strategies")

patterns = [pattern for name in SOURCE_DIRECTORIES for pattern in (name, f"{name}.*")]
setup(packages=[f"opconform.{name}" for name in find_packages(include=patterns)])
