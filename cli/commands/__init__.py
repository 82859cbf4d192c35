"""One module per subcommand, each with a `command`. Heavy imports wait until it runs."""
