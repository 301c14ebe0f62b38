"""The user interfaces: the static report, the workbench server, and the web assets that they share."""
