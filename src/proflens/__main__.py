import sys

from proflens.cli import main

sys.exit(main())
