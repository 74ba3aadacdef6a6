import sys

from hpctorch.cli import main

sys.exit(main())
