"""The `tilewright` command. Each command imports the compiler only when it runs."""
