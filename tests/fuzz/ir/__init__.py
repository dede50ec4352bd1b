"""Programs in the IR. Native code is compared with the interpreter."""
