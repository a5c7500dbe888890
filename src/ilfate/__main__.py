import sys

from ilfate.cli.main import main

sys.exit(main())
