import sys

from igmstan.cli import main

sys.exit(main())
