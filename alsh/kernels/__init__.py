"""Compiled loops. They trust their input: validate before calling one."""
