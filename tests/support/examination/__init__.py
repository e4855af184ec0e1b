"""Invented fixes, correct and spoilt ways to backport each, and a way to run them all."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Rewriting:
    kind: str
    text: str
    # What its author says that the target spells otherwise, each as (kind, upstream, target).
    claims: tuple = ()
    # Further edits to the file, each as (old, new).
    beside: tuple = ()
