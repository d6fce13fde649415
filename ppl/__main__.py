import sys

from ppl.cli.main import main

sys.exit(main())
