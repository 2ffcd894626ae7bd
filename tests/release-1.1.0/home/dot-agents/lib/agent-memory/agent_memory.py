raise SystemExit("This stands in for the module of the release.")
