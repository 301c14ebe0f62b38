"""The workbench: a local web server for editing a program, running trials and comparing them."""
