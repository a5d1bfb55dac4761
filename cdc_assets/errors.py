"""Errors and faults. Each names its cause and its fix, so that it needs no traceback."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self


class FaultKind(StrEnum):
    FAILED = auto()
    SETTINGS = auto()
    SETTINGS_CHANGED = auto()
    CONFLICT = auto()
    DAMAGED_FILE = auto()
    OUT_OF_MEMORY = auto()
    UNAVAILABLE = auto()
    DENIED = auto()
    STALE = auto()
    DEAD_LETTERS = auto()
    NOT_REGISTERED = auto()
    NOT_DELIVERED = auto()


class CdcError(Exception):
    """The work could not be done. Commands exit 1."""

    kind = FaultKind.FAILED

    def __init__(self, cause: str = "", fix: str = "") -> None:
        super().__init__(f"{cause} {fix}" if fix else cause)
        self.fix = fix


class ConfigError(CdcError):
    """The configuration or the command line is wrong. Commands exit 2."""

    kind = FaultKind.SETTINGS


class Conflict(CdcError):
    """Another writer committed first, so this commit is lost. Read the log again."""

    kind = FaultKind.CONFLICT


class CommitUnknown(Conflict):
    """Other writers have moved on so far that only the log tells whether this commit landed."""


class DamagedFile(CdcError):
    """A file of the lake is missing, or is not what was committed."""

    kind = FaultKind.DAMAGED_FILE

    def __init__(self, path: str, fault: str) -> None:
        super().__init__(
            f"The lake's file {path} {fault}.",
            "Restore it from a backup, or read its table again with: "
            "cdc-assets snapshot --again --table NAME",
        )
        self.path = path


class OutOfMemory(CdcError):
    """The engine needs more memory than it is allowed. Less work at once may help."""

    kind = FaultKind.OUT_OF_MEMORY


class SourceUnavailable(CdcError):
    """The source did not answer, or the connection broke. Trying again may help."""

    kind = FaultKind.UNAVAILABLE


class Denied(CdcError):
    """The store does not let this account write."""

    kind = FaultKind.DENIED


@dataclass(frozen=True)
class Fault:
    """Something that a step could not make right, while it went on with the rest."""

    kind: FaultKind
    cause: str
    # Empty where the cause comes from an error whose own text ends with the fix.
    fix: str = ""
    table: str | None = None
    # The source, sink or catalog concerned.
    system: str | None = None

    @classmethod
    def of(cls, error: CdcError, table: object = None, system: str | None = None) -> Self:
        cause = str(error).removesuffix(error.fix).rstrip()
        return cls(error.kind, cause, error.fix, str(table) if table else None, system)

    @property
    def text(self) -> str:
        return f"{self.cause} {self.fix}".rstrip()

    def __str__(self) -> str:
        if self.kind is FaultKind.STALE:
            return f"{self.table} is stale. {self.text}"
        return ": ".join(filter(None, [self.system, self.table, self.text]))


class StepFailed(CdcError):
    """A step did all that it could. `report` is what it would have returned."""

    def __init__(self, faults: Iterable[Fault], report: object = None) -> None:
        self.faults, self.report = list(dict.fromkeys(faults)), report
        super().__init__("\n".join(map(str, self.faults)))


def missing_extra(feature: str, extra: str) -> ConfigError:
    return ConfigError(f"{feature} needs an extra:", f"pip install 'cdc-assets[{extra}]'")
