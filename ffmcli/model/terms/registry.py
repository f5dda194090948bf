"""The terms that a model file may list, by name."""

from ffmcli.model.terms.base import StoredTerm

STORED_TERMS: dict[str, type[StoredTerm]] = {}
