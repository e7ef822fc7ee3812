from parapet.cli import main

raise SystemExit(main())
