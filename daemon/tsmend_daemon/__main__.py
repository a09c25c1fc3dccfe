"""`python -m tsmend_daemon` is the `tsmend` command."""

from tsmend_daemon.cli.main import main

raise SystemExit(main())
