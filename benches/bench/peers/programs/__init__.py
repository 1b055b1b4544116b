"""The references and the peers of the group `programs`, by the names in ../../programs."""

from . import regular

PROGRAMS = regular.PROGRAMS
