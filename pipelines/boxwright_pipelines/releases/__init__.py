"""Numbered, immutable releases, and the gate that guards the live one."""
