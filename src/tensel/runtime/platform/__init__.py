"""Everything that depends on the operating system. It supports Linux, macOS and Windows.

A port to another system should change this folder alone. `tensel.export` is the one exception, as
it writes Linux libraries by design. tests/runtime/test_boundaries.py enforces this rule.

- `clocks`, `cores`, `files`, `fork`, `memory`, `permissions` and `pipes` are what Python code needs
  of the system. `win32` has their calls into Windows.
- The `.ll` files are what the support code needs. `system` chooses among them.
"""
