"""python -m tfext.run [--v1] script.py [its arguments]"""

from tfext.run._launch import main

main()
